//go:build !purego

#include "textflag.h"

// Shifting a word left by these puts its bits 0 to 7 in the sign bits of eight lanes.
DATA shifts<>+0(SB)/8, $0x0000001e0000001f
DATA shifts<>+8(SB)/8, $0x0000001c0000001d
DATA shifts<>+16(SB)/8, $0x0000001a0000001b
DATA shifts<>+24(SB)/8, $0x0000001800000019
GLOBL shifts<>(SB), RODATA|NOPTR, $32

DATA none<>+0(SB)/4, $0xff800000 // -Inf
GLOBL none<>(SB), RODATA|NOPTR, $4

// CHOOSE adds Y0 or Y1 to eight values, by the bits that a shift picks from Y2.
#define CHOOSE(off, shift) \
	VPSLLVD   shift, Y2, Y3;   \
	VBLENDVPS Y3, Y0, Y1, Y3;  \
	VADDPS    off(DI), Y3, Y3; \
	VMOVUPS   Y3, off(DI)

// func addWhereAVX2(values []float32, mask []uint64, on, off float32)
//
// It equals addWhereGo. The mask is not empty.
TEXT ·addWhereAVX2(SB), NOSPLIT, $0-56
	MOVQ         values_base+0(FP), DI
	MOVQ         mask_base+24(FP), SI
	MOVQ         mask_len+32(FP), CX
	SHLQ         $1, CX
	VBROADCASTSS on+48(FP), Y0
	VBROADCASTSS off+52(FP), Y1
	MOVL         $8, AX
	VMOVD        AX, X8
	VPBROADCASTD X8, Y8
	VMOVDQU      shifts<>(SB), Y4
	VPSUBD       Y8, Y4, Y5
	VPSUBD       Y8, Y5, Y6
	VPSUBD       Y8, Y6, Y7

group:
	VPBROADCASTD (SI), Y2
	CHOOSE(0, Y4)
	CHOOSE(32, Y5)
	CHOOSE(64, Y6)
	CHOOSE(96, Y7)
	ADDQ         $128, DI
	ADDQ         $4, SI
	DECQ         CX
	JNZ          group
	VZEROUPPER
	RET

// GREATEST leaves in X0's first lane the greatest lane of Y0 and Y1.
#define GREATEST \
	VMAXPS       Y1, Y0, Y0;    \
	VEXTRACTF128 $1, Y0, X1;    \
	VMAXPS       X1, X0, X0;    \
	VPERMILPS    $0x4e, X0, X1; \
	VMAXPS       X1, X0, X0;    \
	VPERMILPS    $0xb1, X0, X1; \
	VMAXPS       X1, X0, X0

// func findPeaksAVX2(peaks, values []float32)
//
// It equals findPeaksGo. There is at least one block.
TEXT ·findPeaksAVX2(SB), NOSPLIT, $0-48
	MOVQ peaks_base+0(FP), DI
	MOVQ peaks_len+8(FP), CX
	MOVQ values_base+24(FP), SI

block:
	VMOVUPS (SI), Y0
	VMOVUPS 32(SI), Y1
	VMAXPS  64(SI), Y0, Y0
	VMAXPS  96(SI), Y1, Y1
	VMAXPS  128(SI), Y0, Y0
	VMAXPS  160(SI), Y1, Y1
	VMAXPS  192(SI), Y0, Y0
	VMAXPS  224(SI), Y1, Y1
	GREATEST
	VMOVSS  X0, (DI)
	ADDQ    $256, SI
	ADDQ    $4, DI
	DECQ    CX
	JNZ     block
	VZEROUPPER
	RET

// TAKE handles eight values, with the level in Y2 and -Inf in Y3. Predicate 13 is
// "greater or equal".
#define TAKE(off, shift, peak) \
	VMOVUPS   off(SI), Y4;     \
	VCMPPS    $13, Y2, Y4, Y5; \
	VBLENDVPS Y5, Y3, Y4, Y4;  \
	VMOVUPS   Y4, off(SI);     \
	VMAXPS    Y4, peak, peak;  \
	VMOVMSKPS Y5, BX;          \
	SHLQ      $shift, BX;      \
	ORQ       BX, AX

// func takeAVX2(block *[64]float32, level float32) (taken uint64, peak float32)
//
// It equals takeGo.
TEXT ·takeAVX2(SB), NOSPLIT, $0-28
	MOVQ         block+0(FP), SI
	VBROADCASTSS level+8(FP), Y2
	VBROADCASTSS none<>(SB), Y3
	VMOVAPS      Y3, Y0
	VMOVAPS      Y3, Y1
	XORL         AX, AX
	TAKE(0, 0, Y0)
	TAKE(32, 8, Y1)
	TAKE(64, 16, Y0)
	TAKE(96, 24, Y1)
	TAKE(128, 32, Y0)
	TAKE(160, 40, Y1)
	TAKE(192, 48, Y0)
	TAKE(224, 56, Y1)
	GREATEST
	MOVQ         AX, taken+16(FP)
	VMOVSS       X0, peak+24(FP)
	VZEROUPPER
	RET
