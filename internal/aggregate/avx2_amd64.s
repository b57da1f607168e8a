//go:build !purego

#include "textflag.h"

// Each function equals the one in generic.go whose name ends in Go. A block is 16 vectors of
// four lanes. CX is the byte offset of the current vector, and Y15 is zero.
#define BEGIN XORL CX, CX; VPXOR Y15, Y15, Y15
#define NEXT(label) ADDQ $32, CX; CMPQ CX, $512; JB label

#define CONSTANT(value, x, y) MOVQ $value, AX; VMOVQ AX, x; VPBROADCASTQ x, y

DATA laneShifts<>+0(SB)/8, $63
DATA laneShifts<>+8(SB)/8, $62
DATA laneShifts<>+16(SB)/8, $61
DATA laneShifts<>+24(SB)/8, $60
GLOBL laneShifts<>(SB), RODATA|NOPTR, $32

// MASKBITS moves the next four bits of the mask, which is broadcast in Y14, to the signs of y.
#define MASKBITS(y) VPSLLVQ laneShifts<>(SB), Y14, y; VPSRLQ $4, Y14, Y14

// CLAMP replaces the negative lanes of y with zero.
#define CLAMP(y) VBLENDVPD y, Y15, y, y

// MINIMUM and MAXIMUM combine a into b. They overwrite Y13.
#define MINIMUM(a, b) VPCMPGTQ a, b, Y13; VBLENDVPD Y13, a, b, b
#define MAXIMUM(a, b) VPCMPGTQ b, a, Y13; VBLENDVPD Y13, a, b, b

// MULTIPLY sets dst to the low 32 bits of y times an amount, whose low and high halves are in Y8
// and Y9. It overwrites Y13.
#define MULTIPLY(y, dst) VPMULUDQ Y9, y, Y13; VPMULUDQ Y8, y, dst; VPSLLQ $32, Y13, Y13; VPADDQ Y13, dst, dst

// AVX2 cannot convert an int64 to a float64. TOFLOAT puts each half of a non-negative y into the
// mantissa of a power of two, subtracts the powers, and adds the halves, which rounds once.
#define FLOATCONSTANTS \
	CONSTANT(0x4330000000000000, X10, Y10); \
	CONSTANT(0x4530000000000000, X11, Y11); \
	CONSTANT(0x4530000000100000, X12, Y12)

#define TOFLOAT(y, dst) \
	VPSRLQ   $32, y, Y13; \
	VPBLENDD $0xaa, Y10, y, dst; \
	VPOR     Y11, Y13, Y13; \
	VSUBPD   Y12, Y13, Y13; \
	VADDPD   Y13, dst, dst

// func sumLanesAVX2(v *Lanes, mask uint64) (hi, lo int64)
//
// Whole lanes are added with wrapping. Subtracting the upper halves leaves the lower ones.
TEXT ·sumLanesAVX2(SB), NOSPLIT, $0-32
	MOVQ         v+0(FP), SI
	VPBROADCASTQ mask+8(FP), Y14
	VPXOR        Y0, Y0, Y0
	VPXOR        Y1, Y1, Y1
	BEGIN

loop:
	MASKBITS(Y2)
	VMOVDQU   (SI)(CX*1), Y3
	VPANDN    Y2, Y3, Y2
	VBLENDVPD Y2, Y3, Y15, Y3
	VPADDQ    Y3, Y0, Y0
	VPSRLQ    $32, Y3, Y3
	VPADDQ    Y3, Y1, Y1
	NEXT(loop)

	VPUNPCKLQDQ  Y1, Y0, Y2
	VPUNPCKHQDQ  Y1, Y0, Y0
	VPADDQ       Y2, Y0, Y0
	VEXTRACTI128 $1, Y0, X1
	VPADDQ       X1, X0, X0
	VMOVQ        X0, AX
	VPEXTRQ      $1, X0, DX
	MOVQ         DX, hi+16(FP)
	SHLQ         $32, DX
	SUBQ         DX, AX
	MOVQ         AX, lo+24(FP)
	VZEROUPPER
	RET

// func maxLaneAVX2(v *Lanes, mask uint64) int64
TEXT ·maxLaneAVX2(SB), NOSPLIT, $0-24
	MOVQ         v+0(FP), SI
	VPBROADCASTQ mask+8(FP), Y14
	VPXOR        Y0, Y0, Y0
	BEGIN

loop:
	MASKBITS(Y2)
	VBLENDVPD Y2, (SI)(CX*1), Y15, Y1
	MAXIMUM(Y1, Y0)
	NEXT(loop)

	VPERMQ $0x4e, Y0, Y1
	MAXIMUM(Y1, Y0)
	VPERMQ $0xb1, Y0, Y1
	MAXIMUM(Y1, Y0)
	VMOVQ  X0, ret+16(FP)
	VZEROUPPER
	RET

// func positiveDifferenceAVX2(dst, a, b *Lanes)
TEXT ·positiveDifferenceAVX2(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ a+8(FP), SI
	MOVQ b+16(FP), DX
	BEGIN

loop:
	VMOVDQU (SI)(CX*1), Y0
	VPSUBQ  (DX)(CX*1), Y0, Y0
	CLAMP(Y0)
	VMOVDQU Y0, (DI)(CX*1)
	NEXT(loop)
	VZEROUPPER
	RET

// func lanesAtLeastAVX2(v *Lanes, threshold int64) uint64
TEXT ·lanesAtLeastAVX2(SB), NOSPLIT, $0-24
	MOVQ         v+0(FP), SI
	VPBROADCASTQ threshold+8(FP), Y0
	XORL         DX, DX
	BEGIN

loop:
	VPCMPGTQ  (SI)(CX*1), Y0, Y1
	VMOVMSKPD Y1, AX
	ORQ       AX, DX
	RORQ      $4, DX
	NEXT(loop)

	NOTQ DX
	MOVQ DX, ret+16(FP)
	VZEROUPPER
	RET

// func limitCountsAVX2(counts, available *Lanes, amount int64, inverse float64)
//
// The estimated quotient, capped at 2^31, gains one where the remainder is at least amount.
TEXT ·limitCountsAVX2(SB), NOSPLIT, $0-32
	MOVQ         counts+0(FP), DI
	MOVQ         available+8(FP), SI
	VPBROADCASTQ amount+16(FP), Y8
	VPSRLQ       $32, Y8, Y9
	VBROADCASTSD inverse+24(FP), Y7
	CONSTANT(0x41e0000000000000, X6, Y6) // 2^31
	CONSTANT(1, X5, Y5)
	FLOATCONSTANTS
	BEGIN

loop:
	VMOVDQU  (SI)(CX*1), Y0
	CLAMP(Y0)
	TOFLOAT(Y0, Y1)
	VMULPD   Y7, Y1, Y1
	VMINPD   Y6, Y1, Y1
	VROUNDPD $3, Y1, Y1
	VADDPD   Y10, Y1, Y1 // adding 2^52 leaves the integer in the mantissa
	VPXOR    Y10, Y1, Y1
	MULTIPLY(Y1, Y2)
	VPSUBQ   Y2, Y0, Y0
	VPCMPGTQ Y0, Y8, Y0  // -1 where the remainder is below amount
	VPADDQ   Y5, Y1, Y1
	VPADDQ   Y0, Y1, Y1
	VMOVDQU  (DI)(CX*1), Y2
	MINIMUM(Y2, Y1)
	VMOVDQU  Y1, (DI)(CX*1)
	NEXT(loop)
	VZEROUPPER
	RET

// func minLanesAVX2(counts, available *Lanes)
//
// It is limitCountsAVX2 for an amount of 1.
TEXT ·minLanesAVX2(SB), NOSPLIT, $0-16
	MOVQ counts+0(FP), DI
	MOVQ available+8(FP), SI
	BEGIN

loop:
	VMOVDQU (SI)(CX*1), Y0
	VMOVDQU (DI)(CX*1), Y1
	CLAMP(Y0)
	MINIMUM(Y1, Y0)
	VMOVDQU Y0, (DI)(CX*1)
	NEXT(loop)
	VZEROUPPER
	RET

// func subtractCopiesAVX2(dst, available, counts *Lanes, amount int64)
TEXT ·subtractCopiesAVX2(SB), NOSPLIT, $0-32
	MOVQ         dst+0(FP), DI
	MOVQ         available+8(FP), SI
	MOVQ         counts+16(FP), DX
	VPBROADCASTQ amount+24(FP), Y8
	VPSRLQ       $32, Y8, Y9
	BEGIN

loop:
	VMOVDQU (DX)(CX*1), Y0
	MULTIPLY(Y0, Y1)
	VMOVDQU (SI)(CX*1), Y0
	VPSUBQ  Y1, Y0, Y0
	CLAMP(Y0)
	VMOVDQU Y0, (DI)(CX*1)
	NEXT(loop)
	VZEROUPPER
	RET

// func fillAVX2(dst *Lanes, mask uint64, value int64)
TEXT ·fillAVX2(SB), NOSPLIT, $0-24
	MOVQ         dst+0(FP), DI
	VPBROADCASTQ mask+8(FP), Y14
	VPBROADCASTQ value+16(FP), Y0
	BEGIN

loop:
	MASKBITS(Y1)
	VBLENDVPD Y1, Y0, Y15, Y1
	VMOVDQU   Y1, (DI)(CX*1)
	NEXT(loop)
	VZEROUPPER
	RET

#define ACCUMULATE(y, offset) VADDPD offset(DI)(CX*1), y, Y13; VMOVUPD Y13, offset(DI)(CX*1)

// func observeAVX2(m *Moments, used, capacity *Lanes)
TEXT ·observeAVX2(SB), NOSPLIT, $0-24
	MOVQ m+0(FP), DI
	MOVQ used+8(FP), SI
	MOVQ capacity+16(FP), DX
	CONSTANT(0x3ff0000000000000, X8, Y8) // 1
	CONSTANT(0x4140000000000000, X9, Y9) // FractionOne
	FLOATCONSTANTS
	BEGIN

loop:
	VMOVDQU    (DX)(CX*1), Y0
	VMOVDQU    (SI)(CX*1), Y1
	VPCMPGTQ   Y15, Y0, Y4 // the lanes with capacity
	MINIMUM(Y0, Y1)
	TOFLOAT(Y0, Y2)
	TOFLOAT(Y1, Y3)
	VCVTPD2PSY Y2, X2
	VCVTPD2PSY Y3, X3
	VDIVPS     X2, X3, X3
	VCVTPS2PD  X3, Y3
	VANDPD     Y4, Y3, Y3
	VMULPD     Y9, Y3, Y3
	VROUNDPD   $9, Y3, Y3
	VANDPD     Y8, Y4, Y4
	VMULPD     Y3, Y3, Y2
	ACCUMULATE(Y4, 0)
	ACCUMULATE(Y3, 512)
	ACCUMULATE(Y2, 1024)
	NEXT(loop)
	VZEROUPPER
	RET

// func deviationsAVX2(dst *Lanes, m *Moments)
TEXT ·deviationsAVX2(SB), NOSPLIT, $0-16
	MOVQ dst+0(FP), DI
	MOVQ m+8(FP), SI
	CONSTANT(0x3ff0000000000000, X8, Y8) // 1
	BEGIN

loop:
	VMOVUPD    (SI)(CX*1), Y0
	VMOVUPD    512(SI)(CX*1), Y1
	VMULPD     1024(SI)(CX*1), Y0, Y2
	VMULPD     Y1, Y1, Y1
	VSUBPD     Y1, Y2, Y2
	VMAXPD     Y15, Y2, Y2
	VMAXPD     Y8, Y0, Y0
	VCVTPD2PSY Y2, X2
	VCVTPD2PSY Y0, X0
	VSQRTPS    X2, X2
	VDIVPS     X0, X2, X2
	VCVTTPS2DQ X2, X2
	VPMOVZXDQ  X2, Y2
	VMOVDQU    Y2, (DI)(CX*1)
	VMOVUPD    Y15, (SI)(CX*1)
	VMOVUPD    Y15, 512(SI)(CX*1)
	VMOVUPD    Y15, 1024(SI)(CX*1)
	NEXT(loop)
	VZEROUPPER
	RET
