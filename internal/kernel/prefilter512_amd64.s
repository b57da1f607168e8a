//go:build !purego

#include "go_asm.h"
#include "textflag.h"

// This is prefilter_amd64.s with twice the lanes. Z0 to Z3 hold a block's 64 sums, and
// K1 to K4 its verdicts.
#define EACH(OP) OP(0, Z0, K1); OP(64, Z1, K2); OP(128, Z2, K3); OP(192, Z3, K4)

#define ZERO(off, sum, pass) VPXORD sum, sum, sum

// A term has Load in R8, Unit in R9, Amount in Z8 and Weight in Z9. Z10 is 100.
// Z11 is Offset or Tolerance. VMINPS returns its first operand if either is NaN.
#define LINE(off, sum, pass) \
	VMULPS      off(R9), Z8, Z12;  \
	VADDPS      off(R8), Z12, Z12; \
	VADDPS      Z11, Z12, Z12;     \
	VMINPS      Z12, Z10, Z12;     \
	VRNDSCALEPS $11, Z12, Z12;     \
	VMULPS      Z9, Z12, Z12;      \
	VADDPS      Z12, sum, sum

// CURVE looks up a NaN as 100, and carries it to the sum as x-x. Z16 is Base and Z17 zero.
#define CURVE(off, sum, pass) \
	VMULPS     off(R9), Z8, Z12;      \
	VADDPS     off(R8), Z12, Z12;     \
	VSUBPS     Z12, Z12, Z13;         \
	VADDPS     Z13, sum, sum;         \
	VSUBPS     Z11, Z12, Z13;         \
	VADDPS     Z11, Z12, Z12;         \
	VMINPS     Z10, Z13, Z13;         \
	VMINPS     Z10, Z12, Z12;         \
	VCVTTPS2DQ Z13, Z13;              \
	VCVTTPS2DQ Z12, Z12;              \
	VPADDD     Z13, Z12, Z12;         \
	KXNORW     K5, K5, K5;            \
	VGATHERDPS (R12)(Z12*4), K5, Z13; \
	VCMPPS     $5, Z17, Z13, K5;      \
	VSUBPS     Z16, Z13, Z13;         \
	VMULPS     Z9, Z13, Z13;          \
	VADDPS     Z13, sum, K5, sum

// Predicate 5 is "not less than", which NaN passes; 10 is "not greater than".
#define REACH(off, sum, pass) VCMPPS $5, Z18, sum, pass
#define LIMIT(off, sum, pass) VCMPPS $10, off(R8), Z8, pass, pass

// func prefilterAVX512(s *Prefilter, mask []uint64, from int) (word int, hits uint64)
//
// It equals prefilterGo, for from < len(mask).
TEXT ·prefilterAVX512(SB), NOSPLIT, $0-56
	MOVQ         s+0(FP), DI
	MOVQ         mask_base+8(FP), SI
	MOVQ         from+32(FP), DX
	MOVQ         Prefilter_Curve(DI), R12
	MOVL         $0x42c80000, AX       // 100
	VPBROADCASTD AX, Z10
	VBROADCASTSS Prefilter_Offset(DI), Z11
	VBROADCASTSS Prefilter_Base(DI), Z16
	VPXORD       Z17, Z17, Z17
	VBROADCASTSS Prefilter_Least(DI), Z18
	TESTQ        R12, R12
	JZ           block
	MOVL         $0x38800000, AX       // Slack
	VPBROADCASTD AX, Z11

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
	VBROADCASTSS Term_Amount(BX), Z8
	VBROADCASTSS Term_Weight(BX), Z9
	TESTQ        R12, R12
	JNZ          curve
	EACH(LINE)

summed:
	ADDQ $Term__size, BX
	DECQ CX
	JNZ  term

reach:
	EACH(REACH)
	MOVQ  Prefilter_Limits(DI), BX
	MOVQ  (Prefilter_Limits+8)(DI), CX
	TESTQ CX, CX
	JZ    gather

limit:
	MOVQ         Limit_Available(BX), R8
	ADDQ         R11, R8
	VBROADCASTSS Limit_Need(BX), Z8
	EACH(LIMIT)
	ADDQ         $Limit__size, BX
	DECQ         CX
	JNZ          limit

gather:
	KUNPCKWD K1, K2, K1
	KUNPCKWD K3, K4, K3
	KUNPCKDQ K1, K3, K1
	KMOVQ    K1, AX
	ANDQ     AX, R13
	JNZ      out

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
