//go:build !purego

#include "textflag.h"

// SHORT adds to AX the bits of eight nodes, at byte offset off, that are short.
#define SHORT(off, shift) \
	VPCMPGTQ  off(SI), Y0, Y1;      \
	VPCMPGTQ  (off+32)(SI), Y0, Y2; \
	VPACKSSDW Y2, Y1, Y1;           \
	VPERMQ    $0xd8, Y1, Y1;        \
	VMOVMSKPS Y1, BX;               \
	SHLQ      $shift, BX;           \
	ORQ       BX, AX

// func atLeastAVX2(mask []uint64, col []int64, least int64)
//
// It equals atLeastGo. The mask is not empty.
TEXT ·atLeastAVX2(SB), NOSPLIT, $0-56
	MOVQ         mask_base+0(FP), DI
	MOVQ         mask_len+8(FP), CX
	MOVQ         col_base+24(FP), SI
	VPBROADCASTQ least+48(FP), Y0

block:
	XORL AX, AX
	SHORT(0, 0)
	SHORT(64, 8)
	SHORT(128, 16)
	SHORT(192, 24)
	SHORT(256, 32)
	SHORT(320, 40)
	SHORT(384, 48)
	SHORT(448, 56)
	NOTQ AX
	ANDQ AX, (DI)
	ADDQ $512, SI
	ADDQ $8, DI
	DECQ CX
	JNZ  block
	VZEROUPPER
	RET

// ENOUGH adds to AX the bits of eight nodes that have enough, and to Y3 those that tie.
// Predicate 13 is "greater or equal", and 0 is "equal".
#define ENOUGH(off, shift) \
	VMOVUPS   off(SI), Y1;     \
	VCMPPS    $0, Y0, Y1, Y2;  \
	VORPS     Y2, Y3, Y3;      \
	VCMPPS    $13, Y0, Y1, Y1; \
	VMOVMSKPS Y1, BX;          \
	SHLQ      $shift, BX;      \
	ORQ       BX, AX

// func atLeast32AVX2(mask []uint64, col []float32, least float32) (tied bool)
//
// It equals atLeast32Go. The mask is not empty.
TEXT ·atLeast32AVX2(SB), NOSPLIT, $0-57
	MOVQ         mask_base+0(FP), DI
	MOVQ         mask_len+8(FP), CX
	MOVQ         col_base+24(FP), SI
	VBROADCASTSS least+48(FP), Y0
	VXORPS       Y3, Y3, Y3

block:
	XORL   AX, AX
	ENOUGH(0, 0)
	ENOUGH(32, 8)
	ENOUGH(64, 16)
	ENOUGH(96, 24)
	ENOUGH(128, 32)
	ENOUGH(160, 40)
	ENOUGH(192, 48)
	ENOUGH(224, 56)
	ANDQ   AX, (DI)
	ADDQ   $256, SI
	ADDQ   $8, DI
	DECQ   CX
	JNZ    block
	VPTEST Y3, Y3
	SETNE  tied+56(FP)
	VZEROUPPER
	RET
