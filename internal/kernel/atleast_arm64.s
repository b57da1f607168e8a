//go:build !purego

#include "textflag.h"
#include "neon_arm64.h"

#define SHORT(i) CMGT2(24, 16+i, 16+i); CMGT2(24, 20+i, 20+i)

// func atLeast(mask []uint64, col []int64, least int64)
//
// It equals atLeastGo. The mask is not empty. It goes 16 bits of the mask at a time.
TEXT ·atLeast(SB), NOSPLIT, $0-56
	MOVD mask_base+0(FP), R0
	MOVD mask_len+8(FP), R2
	LSL  $2, R2
	MOVD col_base+24(FP), R1
	MOVD least+48(FP), R3
	VDUP R3, V24.D2
	LANEBITS

group:
	VLD1.P 64(R1), [V16.D2, V17.D2, V18.D2, V19.D2]
	VLD1.P 64(R1), [V20.D2, V21.D2, V22.D2, V23.D2]
	EACH(SHORT)
	VUZP1  V17.S4, V16.S4, V0.S4
	VUZP1  V19.S4, V18.S4, V1.S4
	VUZP1  V21.S4, V20.S4, V2.S4
	VUZP1  V23.S4, V22.S4, V3.S4
	BITS16(R7)
	MOVHU  (R0), R6
	BIC    R7, R6
	MOVH.P R6, 2(R0)
	SUBS   $1, R2
	BNE    group
	RET

#define ENOUGH(i) FCMGE4(16+i, 24, i); FCMEQ4(16+i, 24, 16+i)

// func atLeast32(mask []uint64, col []float32, least float32) (tied bool)
//
// It equals atLeast32Go. The mask is not empty. V4 gathers the ties.
TEXT ·atLeast32(SB), NOSPLIT, $0-57
	MOVD  mask_base+0(FP), R0
	MOVD  mask_len+8(FP), R2
	LSL   $2, R2
	MOVD  col_base+24(FP), R1
	FMOVS least+48(FP), F24
	VDUP  V24.S[0], V24.S4
	VEOR  V4.B16, V4.B16, V4.B16
	LANEBITS

group:
	VLD1.P 64(R1), [V16.S4, V17.S4, V18.S4, V19.S4]
	EACH(ENOUGH)
	VORR   V16.B16, V17.B16, V16.B16
	VORR   V18.B16, V19.B16, V18.B16
	VORR   V16.B16, V18.B16, V16.B16
	VORR   V16.B16, V4.B16, V4.B16
	BITS16(R7)
	MOVHU  (R0), R6
	AND    R7, R6
	MOVH.P R6, 2(R0)
	SUBS   $1, R2
	BNE    group
	VMOV   V4.D[0], R6
	VMOV   V4.D[1], R7
	ORR    R7, R6
	CMP    $0, R6
	CSET   NE, R6
	MOVB   R6, tied+56(FP)
	RET
