// Ctrl-C during a long call on the CPU.
#pragma once

namespace pointops {

// Throws if the call should stop: a signal handler raised, or another of its tasks failed.
// `parallel_for` calls it between tasks, so only a task that can itself take long needs to. It
// costs about as much as reading the clock.
void check_interrupt();

// For loops with short steps: checks at every 64th.
class InterruptCounter {
 public:
  void step() {
    if (++steps_ % 64 == 0) check_interrupt();
  }

 private:
  unsigned steps_ = 0;
};

// Lets the host language run its signal handlers. `poll` may throw, and is called a few times a
// second, by the threads for which `handles_signals` is true.
void set_signal_poll(bool (*handles_signals)(), void (*poll)());

}  // namespace pointops
