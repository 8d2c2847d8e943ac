/* The agent's entry points. Each stands at a fixed offset, listed in abi.go. */
#include "abi.h"
	.section .text.entry, "ax"

/* Seccomp lets through the system calls in the first 0x100 bytes, and no others. */

/* Makes the call in the registers for the tracer, and leaves its result in r13. */
	.org 0x00
	syscall
	mov %rax, %r13
	jmp trap

/* Makes the r12 calls listed at rbx, up to the first that fails. */
	.org 0x10
1:	mov (%rbx), %rax
	mov 8(%rbx), %rdi
	mov 16(%rbx), %rsi
	mov 24(%rbx), %rdx
	mov 32(%rbx), %r10
	mov 40(%rbx), %r8
	mov 48(%rbx), %r9
	syscall
	mov %rax, %r13
	cmp $-4096, %rax
	ja trap
	add $56, %rbx
	dec %r12
	jnz 1b
	jmp trap

/* Under syscall user dispatch, the tracer has a traced call return to 0x52, and leaves a stopped thread at 0x57. */
	.org 0x50
	syscall
	jmp landed
	.org 0x57
	syscall
	jmp held

/* long own_call(nr, a, b, c): a call of the agent's own, which no signal need end. A fourth argument is 0. */
	.org 0x60
	.globl own_call
own_call:
	mov %rdi, %rax
	mov %rsi, %rdi
	mov %rdx, %rsi
	mov %rcx, %rdx
	xor %r10d, %r10d
	syscall
	ret

/* The same for a call of i386. */
	.org 0x72
	int $0x80
	jmp held
	.org 0x79
nap:
	syscall
	jmp abandoned

/* long call_unless_stopped(nr, args): the program's call. A tracer that finds a
 * thread between the test and the call moves it back to the test. */
	.org 0x80
	.globl call_unless_stopped
call_unless_stopped:
	mov %rdi, %rax
	mov (%rsi), %rdi
	mov 16(%rsi), %rdx
	mov 24(%rsi), %r10
	mov 32(%rsi), %r8
	mov 40(%rsi), %r9
	mov 8(%rsi), %rsi
	.org 0xa0, 0x90
	cmpb $0, CONTROL + C_STOP
	jne 1f
	syscall
	.org 0xac
	ret
1:	mov $ABANDONED, %rax
	ret

/* long proxy_call(call): makes a call, laid out as in the list above. */
	.org 0xc0
	.globl proxy_call
proxy_call:
	mov (%rdi), %rax
	mov 16(%rdi), %rsi
	mov 24(%rdi), %rdx
	mov 32(%rdi), %r10
	mov 40(%rdi), %r8
	mov 48(%rdi), %r9
	mov 8(%rdi), %rdi
	syscall
	ret

/* The end of call_unless_recalled. A tracer that finds a thread between the test and the call moves it to 1. */
	.org 0xe0
test_recall:
	cmpb $0, (%r11)
	jne 1f
	syscall
	.org 0xe8
	ret
1:	mov $ABANDONED, %rax
	ret

/* Stops for the tracer. A breakpoint would reset a blocked SIGTRAP's handler. */
	.org 0x100
trap:
	mov $39, %eax
	syscall
	hlt

/* Runs finish_futex for the tracer, on the call in the registers and on r13 and r14, and leaves its result in r13. */
	.org 0x108
	jmp finish_traced_futex

/* Stops for the tracer at the entry to a call of i386. */
	.org 0x10d
	int $0x80

/* Stubs jump to one of these, having stored their instruction's address. */
	.macro entry offset, kind
	.org \offset
	movl $\kind, CONTROL + C_KIND
	jmp enter
	.endm
	entry 0x110, KIND_SYSCALL
	entry 0x120, KIND_CPUID
	entry 0x130, KIND_RDTSC
	entry 0x140, KIND_RDTSCP

	.org 0x150
	.quad BASE + 0x110, BASE + 0x120, BASE + 0x130, BASE + 0x140, counter

counter:
	movl $KIND_COUNTER, CONTROL + C_KIND
enter:
	mov %rsp, CONTROL + C_RSP
	mov $CONTROL + C_RSP, %esp
	pushfq
	.irp r, r15, r14, r13, r12, r11, r10, r9, r8, rdi, rsi, rbp, rbx, rdx, rcx, rax
	push %\r
	.endr
	mov $STACK_TOP, %esp
	cld
	call agent_main
	jmp leave

/* From here on the frame holds the program's registers, so a tracer may move
 * the thread back to this test. */
	.org 0x1c0
leave:
	movzbl CONTROL + C_STOP, %eax
	test %al, CONTROL + C_DONE
	jnz trap
	mov $CONTROL + C_FRAME, %esp
	.irp r, rax, rcx, rdx, rbx, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
	pop %\r
	.endr
	popfq
	mov CONTROL + C_RSP, %rsp
	jmp *CONTROL + C_TARGET
	.org 0x210

/* A thread comes here only once its tracer has gone, and waits for the rescuer. r12 says why, and r13 holds a call's
 * result. The first of these stands in for every signal handler. None uses the stack. */
signalled:
	mov $PARKED_BY_SIGNAL, %r12d
	jmp park
landed:
	mov $PARKED_AFTER_CALL, %r12d
	mov %rax, %r13
	jmp park
held:
	xor %r12d, %r12d
park:
	mov $128, %eax /* rt_sigtimedwait for no signal; nanosleep would replace the kernel's note of how to restart a call */
	mov $patience + 8, %edi
	xor %esi, %esi
	mov $patience, %edx
	mov $8, %r10d
	jmp nap
abandoned: /* if no rescuer has come, a supervisor can do more with an end than with a hang */
	cmp $-4, %rax
	je park
	mov $231, %eax /* exit_group */
	mov $70, %edi
	jmp nap
patience:
	.quad 30, 0
	.org 0x270

finish_traced_futex:
	mov $STACK_TOP, %esp
	.irp r, r9, r8, r10, rdx, rsi, rdi
	push %\r
	.endr
	mov %rsp, %rdi
	mov %r13, %rsi
	mov %r14, %rdx
	cld
	call finish_futex
	mov %rax, %r13
	jmp trap

/* long call_unless_recalled(nr, args, recall): the program's call, made without the turn. */
	.globl call_unless_recalled
call_unless_recalled:
	mov %rdx, %r11
	mov %rdi, %rax
	mov (%rsi), %rdi
	mov 16(%rsi), %rdx
	mov 24(%rsi), %r10
	mov 32(%rsi), %r8
	mov 40(%rsi), %r9
	mov 8(%rsi), %rsi
	jmp test_recall

/* void run_on_stack(argument, function, top): calls the function, and then leaves the agent. */
	.globl run_on_stack
run_on_stack:
	mov %rdx, %rsp
	call *%rsi
	jmp leave

	.section .note.GNU-stack, "", @progbits
