//go:build !purego

#include "go_asm.h"
#include "textflag.h"
#include "neon_arm64.h"

// R0 is the receiver, R10 the bounds, R1 the mask, and R2 the end of R11.
#define BEGIN \
	LSL  $8, R2; \
	MOVD $0, R11; \
	CONSTANT(HUNDRED, V30)

// MASKED jumps to skip if the group's word of the mask is zero.
#define MASKED(skip) \
	LSR  $8, R11, R19;      \
	MOVD (R1)(R19<<3), R19; \
	CBZ  R19, skip

// ADDTO adds V0 to V3 to the group's bounds.
#define ADDTO \
	ADD  R11, R10, R8;                           \
	VLD1 (R8), [V16.S4, V17.S4, V18.S4, V19.S4]; \
	FADD4(0, 16, 0);                             \
	FADD4(1, 17, 1);                             \
	FADD4(2, 18, 2);                             \
	FADD4(3, 19, 3);                             \
	VST1 [V0.S4, V1.S4, V2.S4, V3.S4], (R8)

#define NEXTGROUP(loop) \
	ADD $64, R11; \
	CMP R2, R11;  \
	BLT loop

// A mean has sums in V0 to V3 and weights in V4 to V7. V24 is Weight, V25 Gain, V26
// Shift, V27 Sign, V28 is 1, and V29 Offset or Tolerance.

// WEIGH adds the y in V20, unless V21 says to leave it out.
#define WEIGH(i) \
	BIC16(24, 21, 21); \
	FMUL4(20, 21, 20); \
	FADD4(i, 20, i);   \
	FADD4(4+i, 21, 4+i)

// ISNAN sets the lanes of d in which x is NaN. V15 is all ones.
#define ISNAN(x, d) FCMEQ4(x, x, d); BIC16(15, d, d)

#define LINE(i) \
	ISNAN(16+i, 21);     \
	FADD4(16+i, 29, 20); \
	FMINNM4(20, 30, 20); \
	FRINTZ4(20, 20);     \
	WEIGH(i)

#define CURVE(i) \
	CURVEAT(16+i);                  \
	CMLTZ4(20, 21);                 \
	ISNAN(16+i, 22);                \
	VORR V22.B16, V21.B16, V21.B16; \
	WEIGH(i)

#define MEAN(i) \
	FMAX4(4+i, 28, 4+i); \
	FDIV4(i, 4+i, i);    \
	FMUL4(i, 27, i);     \
	FADD4(i, 26, i);     \
	FRINTZ4(i, i);       \
	FMUL4(i, 25, i)

// func addMean(m *Mean, bounds []float32, mask []uint64)
//
// It equals addMeanGo. There are terms, and the mask is not empty.
TEXT ·addMean(SB), NOSPLIT, $0-56
	MOVD  m+0(FP), R0
	MOVD  bounds_base+8(FP), R10
	MOVD  mask_base+32(FP), R1
	MOVD  mask_len+40(FP), R2
	BEGIN
	MOVD  Mean_Curve(R0), R12
	VCMEQ V15.B16, V15.B16, V15.B16
	SPLAT(Mean_Gain, R0, V25)
	SPLAT(Mean_Shift, R0, V26)
	SPLAT(Mean_Sign, R0, V27)
	CONSTANT(ONE, V28)
	SPLAT(Mean_Offset, R0, V29)
	CBZ   R12, group
	CONSTANT(SLACK, V29)

group:
	MASKED(next)
	ZERO4(V0, V1, V2, V3)
	ZERO4(V4, V5, V6, V7)
	MOVD Mean_Terms(R0), R3
	MOVD (Mean_Terms+8)(R0), R4

term:
	PERCENTS
	SPLAT(Term_Weight, R3, V24)
	CBNZ R12, curve
	EACH(LINE)

summed:
	NEXTTERM(term)
	EACH(MEAN)
	ADDTO

next:
	NEXTGROUP(group)
	RET

curve:
	EACH(CURVE)
	B summed

// A balance has sums in V0 to V3, squares in V4 to V7 and first percentages in V8 to
// V11. V25 is Gain, V26 Scale, V27 Top and V28 Share.
#define FIRST(i) FMIN4(16+i, 30, 8+i); FSUB4(8+i, 8+i, i)

#define DEVIATE(i) \
	FMIN4(16+i, 30, 20); \
	FSUB4(20, 8+i, 20);  \
	FADD4(i, 20, i);     \
	FMUL4(20, 20, 20);   \
	FADD4(4+i, 20, 4+i)

// BALANCE has Base in V16 to V19.
#define BALANCE(i) \
	FMUL4(i, 28, i);     \
	FMUL4(i, i, i);      \
	FMUL4(4+i, 28, 4+i); \
	FSUB4(4+i, i, i);    \
	FSQRT4(i, i);        \
	FSUB4(27, i, i);     \
	FMINNM4(i, 30, i);   \
	FRINTZ4(i, i);       \
	FADD4(i, 16+i, i);   \
	FMUL4(i, 26, i);     \
	FRINTZ4(i, i);       \
	FMUL4(i, 25, i)

// func addBalance(b *Balance, bounds []float32, mask []uint64)
//
// It equals addBalanceGo. There are terms, and the mask is not empty.
TEXT ·addBalance(SB), NOSPLIT, $0-56
	MOVD b+0(FP), R0
	MOVD bounds_base+8(FP), R10
	MOVD mask_base+32(FP), R1
	MOVD mask_len+40(FP), R2
	BEGIN
	MOVD Balance_Base(R0), R12
	SPLAT(Balance_Gain, R0, V25)
	SPLAT(Balance_Scale, R0, V26)
	SPLAT(Balance_Top, R0, V27)
	SPLAT(Balance_Share, R0, V28)

group:
	MASKED(next)
	ZERO4(V4, V5, V6, V7)
	MOVD Balance_Terms(R0), R3
	MOVD (Balance_Terms+8)(R0), R4
	PERCENTS
	EACH(FIRST)
	B    summed

term:
	PERCENTS
	EACH(DEVIATE)

summed:
	NEXTTERM(term)
	ADD  R11, R12, R8
	VLD1 (R8), [V16.S4, V17.S4, V18.S4, V19.S4]
	EACH(BALANCE)
	ADDTO

next:
	NEXTGROUP(group)
	RET

// A waste has sums in V0 to V3. V25 is Gain and V26 Base.
#define FREE(i) \
	FMINNM4(16+i, 30, 20); \
	FSUB4(30, 20, 20);     \
	FADD4(i, 20, i)

#define WASTE(i) FDIV4(25, i, i)

// func addWaste(v *Waste, bounds []float32, mask []uint64)
//
// It equals addWasteGo. There are terms, and the mask is not empty.
TEXT ·addWaste(SB), NOSPLIT, $0-56
	MOVD v+0(FP), R0
	MOVD bounds_base+8(FP), R10
	MOVD mask_base+32(FP), R1
	MOVD mask_len+40(FP), R2
	BEGIN
	SPLAT(Waste_Gain, R0, V25)
	SPLAT(Waste_Base, R0, V26)

group:
	MASKED(next)
	VMOV V26.B16, V0.B16
	VMOV V26.B16, V1.B16
	VMOV V26.B16, V2.B16
	VMOV V26.B16, V3.B16
	MOVD Waste_Terms(R0), R3
	MOVD (Waste_Terms+8)(R0), R4

term:
	PERCENTS
	EACH(FREE)
	NEXTTERM(term)
	EACH(WASTE)
	ADDTO

next:
	NEXTGROUP(group)
	RET
