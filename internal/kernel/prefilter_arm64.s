//go:build !purego

#include "go_asm.h"
#include "textflag.h"
#include "neon_arm64.h"

// V0 to V3 hold 16 nodes' sums, and later say which of them fail. V24 is Weight, V27
// Least, V28 Base, V29 Offset or Tolerance, and V30 is 100.
#define LINE(i) \
	FADD4(16+i, 29, 20); \
	FMIN4(20, 30, 20);   \
	FRINTZ4(20, 20);     \
	FMUL4(20, 24, 20);   \
	FADD4(i, 20, i)

// CURVE carries a NaN to the sum as x-x.
#define CURVE(i) \
	FSUB4(16+i, 16+i, 20); \
	FADD4(i, 20, i);       \
	CURVEAT(16+i);         \
	CMLTZ4(20, 21);        \
	FSUB4(20, 28, 20);     \
	FMUL4(20, 24, 20);     \
	BIC16(20, 21, 20);     \
	FADD4(i, 20, i)

#define BELOW(i) FCMGT4(27, i, i)
#define SHORT(i) FCMGT4(24, 16+i, 16+i)

// func prefilter(s *Prefilter, mask []uint64, from int) (word int, hits uint64)
//
// It equals prefilterGo, for from < len(mask).
TEXT ·prefilter(SB), NOSPLIT, $0-56
	MOVD s+0(FP), R0
	MOVD mask_base+8(FP), R1
	MOVD mask_len+16(FP), R2
	MOVD from+32(FP), R5
	MOVD Prefilter_Curve(R0), R12
	LANEBITS
	CONSTANT(HUNDRED, V30)
	SPLAT(Prefilter_Offset, R0, V29)
	SPLAT(Prefilter_Base, R0, V28)
	SPLAT(Prefilter_Least, R0, V27)
	CBZ  R12, block
	CONSTANT(SLACK, V29)

block:
	MOVD (R1)(R5<<3), R13
	CBZ  R13, next
	LSL  $8, R5, R11
	MOVD $0, R6 // the group's first bit

group:
	ZERO4(V0, V1, V2, V3)
	MOVD Prefilter_Terms(R0), R3
	MOVD (Prefilter_Terms+8)(R0), R4
	CBZ  R4, reach

term:
	PERCENTS
	SPLAT(Term_Weight, R3, V24)
	CBNZ R12, curve
	EACH(LINE)

summed:
	NEXTTERM(term)

reach:
	EACH(BELOW)
	MOVD Prefilter_Limits(R0), R3
	MOVD (Prefilter_Limits+8)(R0), R4
	CBZ  R4, gather

limit:
	MOVD Limit_Available(R3), R8
	ADD  R11, R8
	VLD1 (R8), [V16.S4, V17.S4, V18.S4, V19.S4]
	SPLAT(Limit_Need, R3, V24)
	EACH(SHORT)
	VORR V16.B16, V0.B16, V0.B16
	VORR V17.B16, V1.B16, V1.B16
	VORR V18.B16, V2.B16, V2.B16
	VORR V19.B16, V3.B16, V3.B16
	ADD  $Limit__size, R3
	SUBS $1, R4
	BNE  limit

gather:
	BITS16(R7)
	LSL  R6, R7
	BIC  R7, R13
	ADD  $64, R11
	ADD  $16, R6
	CMP  $64, R6
	BLT  group
	CBNZ R13, out

next:
	ADD $1, R5
	CMP R2, R5
	BLT block

out:
	MOVD R5, word+40(FP)
	MOVD R13, hits+48(FP)
	RET

curve:
	EACH(CURVE)
	B summed
