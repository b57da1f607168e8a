//go:build !purego

#include "go_asm.h"
#include "textflag.h"

DATA hundred<>+0(SB)/4, $0x42c80000
GLOBL hundred<>(SB), RODATA|NOPTR, $4

DATA one<>+0(SB)/4, $0x3f800000
GLOBL one<>(SB), RODATA|NOPTR, $4

DATA slack<>+0(SB)/4, $0x38800000
GLOBL slack<>(SB), RODATA|NOPTR, $4

// The kernels here go through the columns in groups of 32 or 64 nodes. DI is the
// receiver, R10 the bounds, SI the mask, R11 the group's byte offset in a column and
// R13 the end of that. BX is a term and CX counts those left.
//
// VMINPS and VMAXPS return their first operand if either is NaN.

// MASKED jumps to skip if the group's word of the mask is zero.
#define MASKED(skip) \
	MOVQ R11, AX;          \
	SHRQ $8, AX;           \
	CMPQ (SI)(AX*8), $0;   \
	JEQ  skip

// TERM puts the group's Load in R8 and Unit in R9, and the Amount in a register.
#define TERM(amount) \
	MOVQ         Term_Load(BX), R8; \
	MOVQ         Term_Unit(BX), R9; \
	ADDQ         R11, R8;           \
	ADDQ         R11, R9;           \
	VBROADCASTSS Term_Amount(BX), amount

#define NEXTTERM(loop) \
	ADDQ $Term__size, BX; \
	DECQ CX;              \
	JNZ  loop

#define PERCENT(off, amount, x) \
	VMULPS off(R9), amount, x; \
	VADDPS off(R8), x, x

#define ADDTO(off, x) \
	VADDPS  off(R10)(R11*1), x, x; \
	VMOVUPS x, off(R10)(R11*1)

#define TRUNC(x) VROUNDPS $11, x, x

// A mean has sums in Y0 to Y3 and weights in Y4 to Y7. Y8 is Amount, Y9 Weight, Y10
// 100, and Y11 Offset or Tolerance. Predicate 7 is "neither is NaN".
#define MEANS(OP) OP(0, Y0, Y4); OP(32, Y1, Y5); OP(64, Y2, Y6); OP(96, Y3, Y7)

#define NOMEAN(off, sum, weights) VXORPS sum, sum, sum; VXORPS weights, weights, weights

// WEIGH adds the y in Y12 with the weight in Y13.
#define WEIGH(sum, weights) \
	VMULPS Y13, Y12, Y12; \
	VADDPS Y12, sum, sum; \
	VADDPS Y13, weights, weights

#define LINE(off, sum, weights) \
	PERCENT(off, Y8, Y12);     \
	VCMPPS $7, Y12, Y12, Y13;  \
	VANDPS Y9, Y13, Y13;       \
	VADDPS Y11, Y12, Y12;      \
	VMINPS Y10, Y12, Y12;      \
	TRUNC(Y12);                \
	WEIGH(sum, weights)

#define CURVE(off, sum, weights) \
	PERCENT(off, Y8, Y12);             \
	VCMPPS     $7, Y12, Y12, Y13;      \
	VANDPS     Y9, Y13, Y13;           \
	VSUBPS     Y11, Y12, Y14;          \
	VADDPS     Y11, Y12, Y12;          \
	VMINPS     Y10, Y14, Y14;          \
	VMINPS     Y10, Y12, Y12;          \
	VCVTTPS2DQ Y14, Y14;               \
	VCVTTPS2DQ Y12, Y12;               \
	VPADDD     Y12, Y14, Y14;          \
	VPCMPEQD   Y15, Y15, Y15;          \
	VGATHERDPS Y15, (R12)(Y14*4), Y12; \
	VPSRAD     $31, Y12, Y14;          \
	VANDNPS    Y13, Y14, Y13;          \
	WEIGH(sum, weights)

// MEAN has 1 in Y8, Sign in Y9, Shift in Y12 and Gain in Y13.
#define MEAN(off, sum, weights) \
	VMAXPS Y8, weights, weights; \
	VDIVPS weights, sum, sum;    \
	VMULPS Y9, sum, sum;         \
	VADDPS Y12, sum, sum;        \
	TRUNC(sum);                  \
	VMULPS Y13, sum, sum;        \
	ADDTO(off, sum)

// func addMeanAVX2(m *Mean, bounds []float32, mask []uint64)
//
// It equals addMeanGo. There are terms, and the mask is not empty.
TEXT ·addMeanAVX2(SB), NOSPLIT, $0-56
	MOVQ         m+0(FP), DI
	MOVQ         bounds_base+8(FP), R10
	MOVQ         mask_base+32(FP), SI
	MOVQ         mask_len+40(FP), R13
	SHLQ         $8, R13
	XORL         R11, R11
	MOVQ         Mean_Curve(DI), R12
	VBROADCASTSS hundred<>(SB), Y10
	VBROADCASTSS Mean_Offset(DI), Y11
	TESTQ        R12, R12
	JZ           group
	VBROADCASTSS slack<>(SB), Y11

group:
	MASKED(next)
	MEANS(NOMEAN)
	MOVQ Mean_Terms(DI), BX
	MOVQ (Mean_Terms+8)(DI), CX

term:
	TERM(Y8)
	VBROADCASTSS Term_Weight(BX), Y9
	TESTQ        R12, R12
	JNZ          curve
	MEANS(LINE)

summed:
	NEXTTERM(term)
	VBROADCASTSS one<>(SB), Y8
	VBROADCASTSS Mean_Sign(DI), Y9
	VBROADCASTSS Mean_Shift(DI), Y12
	VBROADCASTSS Mean_Gain(DI), Y13
	MEANS(MEAN)

next:
	ADDQ $128, R11
	CMPQ R11, R13
	JLT  group
	VZEROUPPER
	RET

curve:
	MEANS(CURVE)
	JMP summed

// A balance has sums in Y0 to Y3, squares in Y4 to Y7 and first percentages in Y8 to
// Y11. Y12 is Amount and Y15 is 100.
#define BALANCES(OP) OP(0, Y0, Y4, Y8); OP(32, Y1, Y5, Y9); OP(64, Y2, Y6, Y10); OP(96, Y3, Y7, Y11)

#define FIRST(off, sum, squares, first) \
	PERCENT(off, Y12, first);  \
	VMINPS first, Y15, first;  \
	VSUBPS first, first, sum;  \
	VXORPS squares, squares, squares

#define DEVIATE(off, sum, squares, first) \
	PERCENT(off, Y12, Y13); \
	VMINPS Y13, Y15, Y13;   \
	VSUBPS first, Y13, Y13; \
	VADDPS Y13, sum, sum;   \
	VMULPS Y13, Y13, Y13;   \
	VADDPS Y13, squares, squares

// BALANCE has Share in Y8, Top in Y9, Scale in Y10 and Gain in Y11. R12 is Base.
#define BALANCE(off, sum, squares, first) \
	VMULPS  Y8, sum, sum;              \
	VMULPS  sum, sum, sum;             \
	VMULPS  Y8, squares, squares;      \
	VSUBPS  sum, squares, sum;         \
	VSQRTPS sum, sum;                  \
	VSUBPS  sum, Y9, sum;              \
	VMINPS  Y15, sum, sum;             \
	TRUNC(sum);                        \
	VADDPS  off(R12)(R11*1), sum, sum; \
	VMULPS  Y10, sum, sum;             \
	TRUNC(sum);                        \
	VMULPS  Y11, sum, sum;             \
	ADDTO(off, sum)

// func addBalanceAVX2(b *Balance, bounds []float32, mask []uint64)
//
// It equals addBalanceGo. There are terms, and the mask is not empty.
TEXT ·addBalanceAVX2(SB), NOSPLIT, $0-56
	MOVQ         b+0(FP), DI
	MOVQ         bounds_base+8(FP), R10
	MOVQ         mask_base+32(FP), SI
	MOVQ         mask_len+40(FP), R13
	SHLQ         $8, R13
	XORL         R11, R11
	MOVQ         Balance_Base(DI), R12
	VBROADCASTSS hundred<>(SB), Y15

group:
	MASKED(next)
	MOVQ Balance_Terms(DI), BX
	MOVQ (Balance_Terms+8)(DI), CX
	TERM(Y12)
	BALANCES(FIRST)
	JMP  summed

term:
	TERM(Y12)
	BALANCES(DEVIATE)

summed:
	NEXTTERM(term)
	VBROADCASTSS Balance_Share(DI), Y8
	VBROADCASTSS Balance_Top(DI), Y9
	VBROADCASTSS Balance_Scale(DI), Y10
	VBROADCASTSS Balance_Gain(DI), Y11
	BALANCES(BALANCE)

next:
	ADDQ $128, R11
	CMPQ R11, R13
	JLT  group
	VZEROUPPER
	RET

// A waste has sums in Y0 to Y7. Y8 is Amount, Y10 100, Y13 Base and Y14 Gain.
#define WASTES(OP) OP(0, Y0); OP(32, Y1); OP(64, Y2); OP(96, Y3); OP(128, Y4); OP(160, Y5); OP(192, Y6); OP(224, Y7)

#define NOWASTE(off, sum) VMOVAPS Y13, sum

#define FREE(off, sum) \
	PERCENT(off, Y8, Y12); \
	VMINPS Y10, Y12, Y12;  \
	VSUBPS Y12, Y10, Y12;  \
	VADDPS Y12, sum, sum

#define WASTE(off, sum) VDIVPS sum, Y14, sum; ADDTO(off, sum)

// func addWasteAVX2(v *Waste, bounds []float32, mask []uint64)
//
// It equals addWasteGo. There are terms, and the mask is not empty.
TEXT ·addWasteAVX2(SB), NOSPLIT, $0-56
	MOVQ         v+0(FP), DI
	MOVQ         bounds_base+8(FP), R10
	MOVQ         mask_base+32(FP), SI
	MOVQ         mask_len+40(FP), R13
	SHLQ         $8, R13
	XORL         R11, R11
	VBROADCASTSS hundred<>(SB), Y10
	VBROADCASTSS Waste_Base(DI), Y13
	VBROADCASTSS Waste_Gain(DI), Y14

group:
	MASKED(next)
	WASTES(NOWASTE)
	MOVQ Waste_Terms(DI), BX
	MOVQ (Waste_Terms+8)(DI), CX

term:
	TERM(Y8)
	WASTES(FREE)
	NEXTTERM(term)
	WASTES(WASTE)

next:
	ADDQ $256, R11
	CMPQ R11, R13
	JLT  group
	VZEROUPPER
	RET
