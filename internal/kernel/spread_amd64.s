//go:build !purego

#include "textflag.h"

DATA lanebits<>+0(SB)/8, $0x0000000200000001
DATA lanebits<>+8(SB)/8, $0x0000000800000004
DATA lanebits<>+16(SB)/8, $0x0000002000000010
DATA lanebits<>+24(SB)/8, $0x0000008000000040
GLOBL lanebits<>(SB), RODATA|NOPTR, $32

// func spreadAVX2(counts []int32, mask []uint64, value int32)
//
// It equals spreadGo. The mask is not empty.
TEXT ·spreadAVX2(SB), NOSPLIT, $0-52
	MOVQ         counts_base+0(FP), DI
	MOVQ         mask_base+24(FP), SI
	MOVQ         mask_len+32(FP), CX
	SHLQ         $3, CX
	MOVL         value+48(FP), AX
	VMOVD        AX, X0
	VPBROADCASTD X0, Y0
	VMOVDQU      lanebits<>(SB), Y1

group:
	VPBROADCASTB (SI), Y2
	VPAND        Y1, Y2, Y2
	VPCMPEQD     Y1, Y2, Y2
	VPAND        Y0, Y2, Y2
	VMOVDQU      Y2, (DI)
	ADDQ         $32, DI
	INCQ         SI
	DECQ         CX
	JNZ          group
	VZEROUPPER
	RET
