//go:build !purego

#include "textflag.h"
#include "neon_arm64.h"

// Each lane of these four vectors has its own bit of a group of 16.
DATA groupbits<>+0(SB)/8, $0x0000000200000001
DATA groupbits<>+8(SB)/8, $0x0000000800000004
DATA groupbits<>+16(SB)/8, $0x0000002000000010
DATA groupbits<>+24(SB)/8, $0x0000008000000040
DATA groupbits<>+32(SB)/8, $0x0000020000000100
DATA groupbits<>+40(SB)/8, $0x0000080000000400
DATA groupbits<>+48(SB)/8, $0x0000200000001000
DATA groupbits<>+56(SB)/8, $0x0000800000004000
GLOBL groupbits<>(SB), RODATA|NOPTR, $64

// CHOOSE sets v to V24 where V26 has the lane's bit, and to V25 elsewhere.
#define CHOOSE(bits, v) \
	VCMTST bits.S4, V26.S4, v.S4; \
	VBSL   V25.B16, V24.B16, v.B16

#define ADDCHOSEN(i) FADD4(i, 16+i, i)

// func addWhere(values []float32, mask []uint64, on, off float32)
//
// It equals addWhereGo. The mask is not empty.
TEXT ·addWhere(SB), NOSPLIT, $0-56
	MOVD  values_base+0(FP), R0
	MOVD  mask_base+24(FP), R1
	MOVD  mask_len+32(FP), R2
	LSL   $2, R2
	FMOVS on+48(FP), F24
	FMOVS off+52(FP), F25
	VDUP  V24.S[0], V24.S4
	VDUP  V25.S[0], V25.S4
	MOVD  $groupbits<>(SB), R3
	VLD1  (R3), [V20.S4, V21.S4, V22.S4, V23.S4]

group:
	MOVHU.P 2(R1), R3
	VDUP    R3, V26.S4
	VLD1    (R0), [V0.S4, V1.S4, V2.S4, V3.S4]
	CHOOSE(V20, V16)
	CHOOSE(V21, V17)
	CHOOSE(V22, V18)
	CHOOSE(V23, V19)
	EACH(ADDCHOSEN)
	VST1.P  [V0.S4, V1.S4, V2.S4, V3.S4], 64(R0)
	SUBS    $1, R2
	BNE     group
	RET

// RAISE raises V4 to V7 to the values in V16 to V19.
#define RAISE(i) FMAX4(4+i, 16+i, 4+i)

// GREATEST leaves in F4 the greatest lane of V4 to V7.
#define GREATEST FMAX4(4, 5, 4); FMAX4(6, 7, 6); FMAX4(4, 6, 4); FMAXV4(4, 4)

#define NEXT16 VLD1.P 64(R1), [V16.S4, V17.S4, V18.S4, V19.S4]; EACH(RAISE)

// func findPeaks(peaks, values []float32)
//
// It equals findPeaksGo. There is at least one block.
TEXT ·findPeaks(SB), NOSPLIT, $0-48
	MOVD peaks_base+0(FP), R0
	MOVD peaks_len+8(FP), R2
	MOVD values_base+24(FP), R1

block:
	VLD1.P  64(R1), [V4.S4, V5.S4, V6.S4, V7.S4]
	NEXT16
	NEXT16
	NEXT16
	GREATEST
	FMOVS.P F4, 4(R0)
	SUBS    $1, R2
	BNE     block
	RET

// The level is in V24 and -Inf in V25.
#define REACHES(i) FCMGE4(16+i, 24, i)

// func take(block *[64]float32, level float32) (taken uint64, peak float32)
//
// It equals takeGo.
TEXT ·take(SB), NOSPLIT, $0-28
	MOVD  block+0(FP), R1
	FMOVS level+8(FP), F24
	VDUP  V24.S[0], V24.S4
	CONSTANT(0xff800000, V25)
	LANEBITS
	VMOV  V25.B16, V4.B16
	VMOV  V25.B16, V5.B16
	VMOV  V25.B16, V6.B16
	VMOV  V25.B16, V7.B16
	MOVD  $0, R13
	MOVD  $0, R6

group:
	VLD1   (R1), [V16.S4, V17.S4, V18.S4, V19.S4]
	EACH(REACHES)
	VBIT   V0.B16, V25.B16, V16.B16
	VBIT   V1.B16, V25.B16, V17.B16
	VBIT   V2.B16, V25.B16, V18.B16
	VBIT   V3.B16, V25.B16, V19.B16
	VST1.P [V16.S4, V17.S4, V18.S4, V19.S4], 64(R1)
	EACH(RAISE)
	BITS16(R7)
	LSL    R6, R7
	ORR    R7, R13
	ADD    $16, R6
	CMP    $64, R6
	BLT    group
	GREATEST
	MOVD   R13, taken+16(FP)
	FMOVS  F4, peak+24(FP)
	RET
