//go:build !purego

#include "textflag.h"

// QUOTIENT turns four integers below 2^52 in y into int32 quotients in x. AVX2
// cannot convert int64, but such an integer is the mantissa of 2^52 plus itself.
#define QUOTIENT(y, x) \
	VPOR        Y12, y, y; \
	VSUBPD      Y12, y, y; \
	VDIVPD      Y10, y, y; \
	VMINPD      Y13, y, y; \
	VCVTTPD2DQY y, x

// func minQuotientAVX2(counts []int32, col []int64, divisor float64) (done int)
//
// It equals minQuotientGo on counts[:done]. It stops before a group of eight
// that holds an amount of 2^52 or more.
TEXT ·minQuotientAVX2(SB), NOSPLIT, $0-64
	MOVQ         counts_base+0(FP), DI
	MOVQ         counts_len+8(FP), CX
	MOVQ         col_base+24(FP), SI
	VBROADCASTSD divisor+48(FP), Y10
	VPXOR        Y11, Y11, Y11
	MOVQ         $0x4330000000000000, AX // 2^52
	VMOVQ        AX, X12
	VPBROADCASTQ X12, Y12
	MOVQ         $0x41dfffffffc00000, AX // MaxInt32
	VMOVQ        AX, X13
	VPBROADCASTQ X13, Y13
	MOVQ         $0xfff0000000000000, AX // the bits that must be clear
	VMOVQ        AX, X9
	VPBROADCASTQ X9, Y9
	XORL         DX, DX

group:
	VMOVDQU     (SI)(DX*8), Y0
	VMOVDQU     32(SI)(DX*8), Y1
	VPCMPGTQ    Y11, Y0, Y2
	VPCMPGTQ    Y11, Y1, Y3
	VPAND       Y2, Y0, Y0
	VPAND       Y3, Y1, Y1
	VPOR        Y0, Y1, Y2
	VPTEST      Y9, Y2
	JNZ         out
	QUOTIENT(Y0, X0)
	QUOTIENT(Y1, X1)
	VINSERTI128 $1, X1, Y0, Y0
	VPMINSD     (DI)(DX*4), Y0, Y0
	VMOVDQU     Y0, (DI)(DX*4)
	ADDQ        $8, DX
	CMPQ        DX, CX
	JLT         group

out:
	MOVQ DX, done+56(FP)
	VZEROUPPER
	RET
