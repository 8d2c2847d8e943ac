#include "textflag.h"

// func cpuid(leaf, subleaf uint32) (eax, ebx, ecx, edx uint32)
TEXT ·cpuid(SB), NOSPLIT, $0-24
	MOVL leaf+0(FP), AX
	MOVL subleaf+4(FP), CX
	CPUID
	MOVL AX, eax+8(FP)
	MOVL BX, ebx+12(FP)
	MOVL CX, ecx+16(FP)
	MOVL DX, edx+20(FP)
	RET

// func TimeStamp() uint64
TEXT ·TimeStamp(SB), NOSPLIT, $0-8
	RDTSC
	SHLQ $32, DX
	ORQ  DX, AX
	MOVQ AX, ret+0(FP)
	RET

// func xgetbv() uint32
TEXT ·xgetbv(SB), NOSPLIT, $0-4
	XORL CX, CX
	XGETBV
	MOVL AX, ret+0(FP)
	RET

// func SegmentLimit(selector uint16) (limit uint32, valid bool)
TEXT ·SegmentLimit(SB), NOSPLIT, $0-13
	MOVWLZX selector+0(FP), CX
	XORL AX, AX
	LSLL CX, AX
	MOVL AX, limit+8(FP)
	SETEQ valid+12(FP)
	RET
