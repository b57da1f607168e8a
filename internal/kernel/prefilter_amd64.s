//go:build !purego

#include "go_asm.h"
#include "textflag.h"

// order undoes the interleaving of two rounds of packing.
DATA order<>+0(SB)/8, $0x0000000400000000
DATA order<>+8(SB)/8, $0x0000000500000001
DATA order<>+16(SB)/8, $0x0000000600000002
DATA order<>+24(SB)/8, $0x0000000700000003
GLOBL order<>(SB), RODATA|NOPTR, $32

DATA hundred<>+0(SB)/4, $0x42c80000
GLOBL hundred<>(SB), RODATA|NOPTR, $4

DATA slack<>+0(SB)/4, $0x38800000
GLOBL slack<>(SB), RODATA|NOPTR, $4

// Y0 to Y7 hold a block's 64 sums, and later its 64 verdicts.
#define EACH(OP) OP(0, Y0); OP(32, Y1); OP(64, Y2); OP(96, Y3); OP(128, Y4); OP(160, Y5); OP(192, Y6); OP(224, Y7)

#define ZERO(off, sum) VXORPS sum, sum, sum

// A term has Load in R8, Unit in R9, Amount in Y8 and Weight in Y9. Y10 is 100.
// Y11 is Offset or Tolerance. VMINPS returns its first operand if either is NaN.
#define LINE(off, sum) \
	VMULPS   off(R9), Y8, Y12;  \
	VADDPS   off(R8), Y12, Y12; \
	VADDPS   Y11, Y12, Y12;     \
	VMINPS   Y12, Y10, Y12;     \
	VROUNDPS $11, Y12, Y12;     \
	VMULPS   Y9, Y12, Y12;      \
	VADDPS   Y12, sum, sum

// CURVE looks up a NaN as 100, and carries it to the sum as x-x. Y15 is Base.
#define CURVE(off, sum) \
	VMULPS     off(R9), Y8, Y12;       \
	VADDPS     off(R8), Y12, Y12;      \
	VSUBPS     Y12, Y12, Y13;          \
	VADDPS     Y13, sum, sum;          \
	VSUBPS     Y11, Y12, Y13;          \
	VADDPS     Y11, Y12, Y12;          \
	VMINPS     Y10, Y13, Y13;          \
	VMINPS     Y10, Y12, Y12;          \
	VCVTTPS2DQ Y13, Y13;               \
	VCVTTPS2DQ Y12, Y12;               \
	VPADDD     Y13, Y12, Y12;          \
	VPCMPEQD   Y14, Y14, Y14;          \
	VGATHERDPS Y14, (R12)(Y12*4), Y13; \
	VPSRAD     $31, Y13, Y14;          \
	VSUBPS     Y15, Y13, Y13;          \
	VMULPS     Y9, Y13, Y13;           \
	VANDNPS    Y13, Y14, Y13;          \
	VADDPS     Y13, sum, sum

// Predicate 5 is "not less than", which NaN passes; 10 is "not greater than".
#define REACH(off, sum) VCMPPS $5, Y8, sum, sum
#define LIMIT(off, pass) VCMPPS $10, off(R8), Y8, Y12; VANDPS Y12, pass, pass

// BITS gathers 32 verdicts into a register.
#define BITS(a, b, c, d, out) \
	VPACKSSDW b, a, a;  \
	VPACKSSDW d, c, c;  \
	VPACKSSWB c, a, a;  \
	VPERMD    a, Y8, a; \
	VPMOVMSKB a, out

// func prefilterAVX2(s *Prefilter, mask []uint64, from int) (word int, hits uint64)
//
// It equals prefilterGo, for from < len(mask).
TEXT ·prefilterAVX2(SB), NOSPLIT, $0-56
	MOVQ         s+0(FP), DI
	MOVQ         mask_base+8(FP), SI
	MOVQ         from+32(FP), DX
	MOVQ         Prefilter_Curve(DI), R12
	VBROADCASTSS hundred<>(SB), Y10
	VBROADCASTSS Prefilter_Offset(DI), Y11
	VBROADCASTSS Prefilter_Base(DI), Y15
	TESTQ        R12, R12
	JZ           block
	VBROADCASTSS slack<>(SB), Y11

block:
	MOVQ  (SI)(DX*8), R13
	TESTQ R13, R13
	JZ    next
	MOVQ  DX, R11
	SHLQ  $8, R11 // the block's offset in a column
	EACH(ZERO)
	MOVQ  Prefilter_Terms(DI), BX
	MOVQ  (Prefilter_Terms+8)(DI), CX
	TESTQ CX, CX
	JZ    reach

term:
	MOVQ         Term_Load(BX), R8
	MOVQ         Term_Unit(BX), R9
	ADDQ         R11, R8
	ADDQ         R11, R9
	VBROADCASTSS Term_Amount(BX), Y8
	VBROADCASTSS Term_Weight(BX), Y9
	TESTQ        R12, R12
	JNZ          curve
	EACH(LINE)

summed:
	ADDQ $Term__size, BX
	DECQ CX
	JNZ  term

reach:
	VBROADCASTSS Prefilter_Least(DI), Y8
	EACH(REACH)
	MOVQ         Prefilter_Limits(DI), BX
	MOVQ         (Prefilter_Limits+8)(DI), CX
	TESTQ        CX, CX
	JZ           gather

limit:
	MOVQ         Limit_Available(BX), R8
	ADDQ         R11, R8
	VBROADCASTSS Limit_Need(BX), Y8
	EACH(LIMIT)
	ADDQ         $Limit__size, BX
	DECQ         CX
	JNZ          limit

gather:
	VMOVDQU order<>(SB), Y8
	BITS(Y0, Y1, Y2, Y3, AX)
	BITS(Y4, Y5, Y6, Y7, BX)
	SHLQ    $32, BX
	ORQ     BX, AX
	ANDQ    AX, R13
	JNZ     out

next:
	INCQ DX
	CMPQ DX, mask_len+16(FP)
	JLT  block

out:
	MOVQ DX, word+40(FP)
	MOVQ R13, hits+48(FP)
	VZEROUPPER
	RET

curve:
	EACH(CURVE)
	JMP summed
