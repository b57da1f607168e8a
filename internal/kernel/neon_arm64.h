// Go's assembler lacks most of NEON's floating-point instructions, so these macros
// encode them, under Arm's names. Operands are register numbers, with the destination
// last as Go has it, and the sources in Arm's order: FSUB4(n, m, d) is d = n - m.
// A 4 in the name means four 32-bit lanes, and a 2 means two of 64 bits.

#define BINARY(code, n, m, d) WORD $(code | ((m)<<16) | ((n)<<5) | (d))
#define UNARY(code, n, d) WORD $(code | ((n)<<5) | (d))

#define FADD4(n, m, d) BINARY(0x4e20d400, n, m, d)
#define FSUB4(n, m, d) BINARY(0x4ea0d400, n, m, d)
#define FMUL4(n, m, d) BINARY(0x6e20dc00, n, m, d)
#define FDIV4(n, m, d) BINARY(0x6e20fc00, n, m, d)
#define FSQRT4(n, d) UNARY(0x6ea1f800, n, d)

// FMIN and FMAX give NaN if either operand is. FMINNM gives the other operand.
#define FMIN4(n, m, d) BINARY(0x4ea0f400, n, m, d)
#define FMAX4(n, m, d) BINARY(0x4e20f400, n, m, d)
#define FMINNM4(n, m, d) BINARY(0x4ea0c400, n, m, d)

// FMAXV puts the greatest lane in the first.
#define FMAXV4(n, d) UNARY(0x6e30f800, n, d)

// These round toward zero, to a float and to an integer.
#define FRINTZ4(n, d) UNARY(0x4ea19800, n, d)
#define FCVTZS4(n, d) UNARY(0x4ea1b800, n, d)

// A comparison sets a lane to all ones if it holds, which with NaN it never does.
#define FCMEQ4(n, m, d) BINARY(0x4e20e400, n, m, d)
#define FCMGE4(n, m, d) BINARY(0x6e20e400, n, m, d)
#define FCMGT4(n, m, d) BINARY(0x6ea0e400, n, m, d)
#define CMGT2(n, m, d) BINARY(0x4ee03400, n, m, d)
#define CMLTZ4(n, d) UNARY(0x4ea0a800, n, d)

// BIC is n &^ m.
#define BIC16(n, m, d) BINARY(0x4e601c00, n, m, d)

// SPLAT loads the float32 at an offset from a register into every lane. It uses R19.
#define SPLAT(offset, base, v) \
	MOVWU offset(base), R19; \
	VDUP  R19, v.S4

#define CONSTANT(bits, v) \
	MOVW $bits, R19; \
	VDUP R19, v.S4

#define HUNDRED 0x42c80000
#define ONE 0x3f800000
#define SLACK 0x38800000

// LANEBITS puts in V31 the bytes 1, 2, 4 and so on to 128, twice over.
#define LANEBITS \
	MOVD $0x8040201008040201, R19; \
	VDUP R19, V31.D2

// BITS16 gathers the verdicts in the lanes of V0 to V3 into the low 16 bits of a
// register. It needs LANEBITS.
#define BITS16(out) \
	VUZP1 V1.H8, V0.H8, V0.H8;     \
	VUZP1 V3.H8, V2.H8, V2.H8;     \
	VUZP1 V2.B16, V0.B16, V0.B16;  \
	VAND  V31.B16, V0.B16, V0.B16; \
	VADDP V0.B16, V0.B16, V0.B16;  \
	VADDP V0.B16, V0.B16, V0.B16;  \
	VADDP V0.B16, V0.B16, V0.B16;  \
	VMOV  V0.H[0], out

// The kernels over terms take 16 nodes at a time, whose byte offset in a column is R11.
// R3 is a term, and R4 counts those left.

// PERCENTS puts the term's x for those nodes in V16 to V19. It uses V20 to V24.
#define PERCENTS \
	MOVD Term_Load(R3), R8;                       \
	MOVD Term_Unit(R3), R9;                       \
	ADD  R11, R8;                                 \
	ADD  R11, R9;                                 \
	VLD1 (R8), [V16.S4, V17.S4, V18.S4, V19.S4];  \
	VLD1 (R9), [V20.S4, V21.S4, V22.S4, V23.S4];  \
	SPLAT(Term_Amount, R3, V24);                  \
	FMUL4(20, 24, 20); FADD4(16, 20, 16);         \
	FMUL4(21, 24, 21); FADD4(17, 21, 17);         \
	FMUL4(22, 24, 22); FADD4(18, 22, 18);         \
	FMUL4(23, 24, 23); FADD4(19, 23, 19)

#define NEXTTERM(loop) \
	ADD  $Term__size, R3; \
	SUBS $1, R4;          \
	BNE  loop

// EACH applies a macro to the four vectors of 16 nodes.
#define EACH(OP) OP(0); OP(1); OP(2); OP(3)

#define ZERO4(a, b, c, d) \
	VEOR a.B16, a.B16, a.B16; \
	VEOR b.B16, b.B16, b.B16; \
	VEOR c.B16, c.B16, c.B16; \
	VEOR d.B16, d.B16, d.B16

// CURVEAT puts in V20 the entries of the curve at R12 for the x in a register, taking
// NaN as 100. It needs 100 in V30 and Slack in V29, and uses V21. NEON cannot gather,
// so it loads a lane at a time.
#define CURVEAT(x) \
	FSUB4(x, 29, 20);            \
	FADD4(x, 29, 21);            \
	FMINNM4(20, 30, 20);         \
	FMINNM4(21, 30, 21);         \
	FCVTZS4(20, 20);             \
	FCVTZS4(21, 21);             \
	VADD V20.S4, V21.S4, V21.S4; \
	LOOKUP(0); LOOKUP(1); LOOKUP(2); LOOKUP(3)

#define LOOKUP(lane) \
	VMOV  V21.S[lane], R19;   \
	MOVWU (R12)(R19<<2), R19; \
	VMOV  R19, V20.S[lane]
