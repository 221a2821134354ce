// Notes the time, in nanoseconds, at which the kernel before it finished.

KERNEL {
  await_inputs();
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(*time));
}
