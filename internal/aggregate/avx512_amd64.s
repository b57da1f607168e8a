//go:build !purego

#include "textflag.h"

// Each function equals the one in generic.go whose name ends in Go. A block is eight
// vectors, and UNROLL applies a step to each, by its offset. All use Z16 and up, which
// leaves the lower registers clean and so needs no VZEROUPPER.
#define UNROLL(step) step(0); step(64); step(128); step(192); step(256); step(320); step(384); step(448)

// BITS loads into K1 a vector's eight bits of the mask that AX points to.
#define BITS(at) KMOVB (at/64)(AX), K1

// FOLD combines the lanes of z into its lowest.
#define FOLD(op, z) \
	VALIGNQ $4, z, z, Z31; op Z31, z, z; \
	VALIGNQ $2, z, z, Z31; op Z31, z, z; \
	VALIGNQ $1, z, z, Z31; op Z31, z, z

// The whole lanes are added with wrapping. Less the upper halves, that is the lower ones.
#define ADD(at) \
	BITS(at); \
	VPMAXSQ.Z   at(SI), Z19, K1, Z18; \
	VPADDQ      Z18, Z16, Z16; \
	VPSRLQ      $32, Z18, Z18; \
	VPADDQ      Z18, Z17, Z17

// func sumLanesAVX512(v *Lanes, mask uint64) (hi, lo int64)
TEXT ·sumLanesAVX512(SB), NOSPLIT, $0-32
	MOVQ   v+0(FP), SI
	LEAQ   mask+8(FP), AX
	VPXORQ Z16, Z16, Z16
	VPXORQ Z17, Z17, Z17
	VPXORQ Z19, Z19, Z19
	UNROLL(ADD)

	// Interleaved, the two sums fold together.
	VPUNPCKLQDQ Z17, Z16, Z18
	VPUNPCKHQDQ Z17, Z16, Z16
	VPADDQ      Z18, Z16, Z16
	VEXTRACTI64X4 $1, Z16, Y17
	VPADDQ      Y17, Y16, Y16
	VEXTRACTI64X2 $1, Y16, X17
	VPADDQ      X17, X16, X16
	VMOVQ       X16, AX
	VPEXTRQ     $1, X16, DX

	MOVQ   DX, hi+16(FP)
	SHLQ   $32, DX
	SUBQ   DX, AX
	MOVQ   AX, lo+24(FP)
	RET

#define MAXLANE(at) BITS(at); VPMAXSQ at(SI), Z16, K1, Z16

// func maxLaneAVX512(v *Lanes, mask uint64) int64
TEXT ·maxLaneAVX512(SB), NOSPLIT, $0-24
	MOVQ   v+0(FP), SI
	LEAQ   mask+8(FP), AX
	VPXORQ Z16, Z16, Z16
	UNROLL(MAXLANE)
	FOLD(VPMAXSQ, Z16)
	VMOVQ  X16, AX
	MOVQ   AX, ret+16(FP)
	RET

#define DIFFERENCE(at) \
	VMOVDQU64 at(SI), Z17; \
	VPSUBQ    at(DX), Z17, Z17; \
	VPMAXSQ   Z16, Z17, Z17; \
	VMOVDQU64 Z17, at(DI)

// func positiveDifferenceAVX512(dst, a, b *Lanes)
TEXT ·positiveDifferenceAVX512(SB), NOSPLIT, $0-24
	MOVQ   dst+0(FP), DI
	MOVQ   a+8(FP), SI
	MOVQ   b+16(FP), DX
	VPXORQ Z16, Z16, Z16
	UNROLL(DIFFERENCE)
	RET

#define ATLEAST(at, k) \
	VPCMPQ   $2, at(SI), Z16, k; \
	VPCMPQ   $2, (64+at)(SI), Z16, K7; \
	KUNPCKBW k, K7, k

// func lanesAtLeastAVX512(v *Lanes, threshold int64) uint64
TEXT ·lanesAtLeastAVX512(SB), NOSPLIT, $0-24
	MOVQ         v+0(FP), SI
	VPBROADCASTQ threshold+8(FP), Z16
	ATLEAST(0, K1)
	ATLEAST(128, K2)
	ATLEAST(256, K3)
	ATLEAST(384, K4)
	KUNPCKWD     K1, K2, K1
	KUNPCKWD     K3, K4, K3
	KUNPCKDQ     K1, K3, K1
	KMOVQ        K1, AX
	MOVQ         AX, ret+16(FP)
	RET

// The estimate, capped at 2^31, gains one where the remainder holds another amount.
#define LIMIT(at) \
	VPMAXSQ    at(SI), Z16, Z21; \
	VCVTQQ2PD  Z21, Z22; \
	VMULPD     Z18, Z22, Z22; \
	VMINPD     Z19, Z22, Z22; \
	VCVTTPD2QQ Z22, Z22; \
	VPXORQ     Z23, Z23, Z23; \
	VPMULLQ    Z17, Z22, Z23; \
	VPSUBQ     Z23, Z21, Z21; \
	VPCMPQ     $2, Z21, Z17, K1; \
	VPADDQ     Z20, Z22, K1, Z22; \
	VPMINSQ    at(DI), Z22, Z22; \
	VMOVDQU64  Z22, at(DI)

// func limitCountsAVX512(counts, available *Lanes, amount int64, inverse float64)
TEXT ·limitCountsAVX512(SB), NOSPLIT, $0-32
	MOVQ         counts+0(FP), DI
	MOVQ         available+8(FP), SI
	VPXORQ       Z16, Z16, Z16
	VPBROADCASTQ amount+16(FP), Z17
	VBROADCASTSD inverse+24(FP), Z18
	MOVQ         $0x41e0000000000000, AX // 2^31
	VPBROADCASTQ AX, Z19
	MOVL         $1, AX
	VPBROADCASTQ AX, Z20
	UNROLL(LIMIT)
	RET

#define MINLANES(at) \
	VPMAXSQ   at(SI), Z16, Z17; \
	VPMINSQ   at(DI), Z17, Z17; \
	VMOVDQU64 Z17, at(DI)

// func minLanesAVX512(counts, available *Lanes)
//
// It is limitCountsAVX512 for an amount of 1.
TEXT ·minLanesAVX512(SB), NOSPLIT, $0-16
	MOVQ   counts+0(FP), DI
	MOVQ   available+8(FP), SI
	VPXORQ Z16, Z16, Z16
	UNROLL(MINLANES)
	RET

// On some CPUs VPMULLQ waits for its destination, so that is cleared first.
#define SUBTRACT(at) \
	VPXORQ    Z18, Z18, Z18; \
	VPMULLQ   at(DX), Z17, Z18; \
	VMOVDQU64 at(SI), Z19; \
	VPSUBQ    Z18, Z19, Z19; \
	VPMAXSQ   Z16, Z19, Z19; \
	VMOVDQU64 Z19, at(DI)

// func subtractCopiesAVX512(dst, available, counts *Lanes, amount int64)
TEXT ·subtractCopiesAVX512(SB), NOSPLIT, $0-32
	MOVQ         dst+0(FP), DI
	MOVQ         available+8(FP), SI
	MOVQ         counts+16(FP), DX
	VPXORQ       Z16, Z16, Z16
	VPBROADCASTQ amount+24(FP), Z17
	UNROLL(SUBTRACT)
	RET

#define FILL(at) BITS(at); VMOVDQA64.Z Z16, K1, Z17; VMOVDQU64 Z17, at(DI)

// func fillAVX512(dst *Lanes, mask uint64, value int64)
TEXT ·fillAVX512(SB), NOSPLIT, $0-24
	MOVQ         dst+0(FP), DI
	LEAQ         mask+8(FP), AX
	VPBROADCASTQ value+16(FP), Z16
	UNROLL(FILL)
	RET

#define ACCUMULATE(z, at) VADDPD at(DI), z, Z23; VMOVUPD Z23, at(DI)

#define OBSERVE(at) \
	VMOVDQU64   at(DX), Z18; \
	VPTESTMQ    Z18, Z18, K1; \
	VPMINSQ     at(SI), Z18, Z19; \
	VCVTQQ2PD   Z18, Z18; \
	VCVTQQ2PD   Z19, Z19; \
	VCVTPD2PS   Z18, Y18; \
	VCVTPD2PS   Z19, Y19; \
	VDIVPS.Z    Y18, Y19, K1, Y19; \
	VCVTPS2PD   Y19, Z19; \
	VMULPD      Z17, Z19, Z19; \
	VRNDSCALEPD $9, Z19, Z19; \
	VMOVAPD.Z   Z16, K1, Z20; \
	VMULPD      Z19, Z19, Z21; \
	ACCUMULATE(Z20, at); \
	ACCUMULATE(Z19, (512+at)); \
	ACCUMULATE(Z21, (1024+at))

// func observeAVX512(m *Moments, used, capacity *Lanes)
TEXT ·observeAVX512(SB), NOSPLIT, $0-24
	MOVQ         m+0(FP), DI
	MOVQ         used+8(FP), SI
	MOVQ         capacity+16(FP), DX
	MOVQ         $0x3ff0000000000000, AX // 1
	VPBROADCASTQ AX, Z16
	MOVQ         $0x4140000000000000, AX // FractionOne
	VPBROADCASTQ AX, Z17
	UNROLL(OBSERVE)
	RET

#define DEVIATIONS(at) \
	VMOVUPD    at(SI), Z18; \
	VMOVUPD    (512+at)(SI), Z19; \
	VMULPD     (1024+at)(SI), Z18, Z20; \
	VMULPD     Z19, Z19, Z19; \
	VSUBPD     Z19, Z20, Z20; \
	VMAXPD     Z17, Z20, Z20; \
	VMAXPD     Z16, Z18, Z18; \
	VCVTPD2PS  Z20, Y20; \
	VCVTPD2PS  Z18, Y18; \
	VSQRTPS    Y20, Y20; \
	VDIVPS     Y18, Y20, Y20; \
	VCVTTPS2QQ Y20, Z20; \
	VMOVDQU64  Z20, at(DI); \
	VMOVUPD    Z17, at(SI); \
	VMOVUPD    Z17, (512+at)(SI); \
	VMOVUPD    Z17, (1024+at)(SI)

// func deviationsAVX512(dst *Lanes, m *Moments)
TEXT ·deviationsAVX512(SB), NOSPLIT, $0-16
	MOVQ         dst+0(FP), DI
	MOVQ         m+8(FP), SI
	MOVQ         $0x3ff0000000000000, AX // 1
	VPBROADCASTQ AX, Z16
	VPXORQ       Z17, Z17, Z17
	UNROLL(DEVIATIONS)
	RET
