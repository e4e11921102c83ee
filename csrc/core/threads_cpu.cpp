// `parallel_for`, and how Ctrl-C or a failed task stops it.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

#include "core/host.h"
#include "core/interrupt.h"

namespace pointops {
namespace {

using Clock = std::chrono::steady_clock;

// A poll takes the GIL, which another thread may keep for 5 ms.
constexpr std::chrono::milliseconds kPollInterval{200};

struct {
  bool (*handles_signals)() = [] { return false; };
  void (*poll)() = nullptr;
} signal_poll;

// Set when a task throws. All tasks under one outermost `parallel_for` share it.
thread_local std::atomic<bool>* current_stop = nullptr;

// Unwinds the other tasks. Only the exception that stopped them reaches the caller.
struct Stopped : std::exception {};

template <typename Body>
void run_stoppable(std::atomic<bool>& stop, Body body) {
  std::atomic<bool>* const before = std::exchange(current_stop, &stop);
  try {
    body();
  } catch (const Stopped&) {
    stop = true;
  } catch (...) {
    stop = true;
    current_stop = before;
    throw;
  }
  current_stop = before;
}

// Only the main thread handles signals, and it cannot while it waits at OpenMP's barrier. So it
// waits here instead, and polls, until the other threads have finished their tasks.
void poll_until_zero(const std::atomic<int64_t>& unfinished) {
  using namespace std::chrono_literals;
  const auto start = Clock::now();
  while (unfinished > 0) {
    check_interrupt();
    // Sleeping is coarse, so it begins only when a late wake-up no longer matters.
    Clock::now() - start < 10ms ? std::this_thread::yield() : std::this_thread::sleep_for(200us);
  }
}

template <typename Work>
void run_on_threads(int64_t threads, Work work) {
  if (threads <= 1) return work();
  host().run_on_threads(threads, std::ref(work));
}

}  // namespace

int thread_count() { return host().thread_count(); }

void set_signal_poll(bool (*handles_signals)(), void (*poll)()) {
  signal_poll = {handles_signals, poll};
}

void check_interrupt() {
  if (current_stop != nullptr && current_stop->load(std::memory_order_relaxed)) throw Stopped();
  if (!signal_poll.handles_signals()) return;
  static Clock::time_point next_poll;
  if (Clock::now() < next_poll) return;
  next_poll = Clock::now() + kPollInterval;
  signal_poll.poll();
}

void parallel_for(int64_t count, int64_t cost, const std::function<void(int64_t)>& task) {
  constexpr int64_t kMinCostPerThread = 1 << 15;  // Operations: about the cost of waking one.
  constexpr int64_t kLongTask = 1 << 22;
  if (count <= 0) return;
  const int64_t grain = std::max<int64_t>(1, kMinCostPerThread / std::max<int64_t>(cost, 1));
  std::atomic<bool> own_stop{false};
  std::atomic<bool>& stop = current_stop != nullptr ? *current_stop : own_stop;
  std::atomic<int64_t> next{0};
  std::atomic<int64_t> unfinished{count};
  run_on_threads((count + grain - 1) / grain, [&] {
    run_stoppable(stop, [&] {
      int64_t finished = 0;
      for (int64_t first = next.fetch_add(grain); first < count; first = next.fetch_add(grain)) {
        check_interrupt();
        for (int64_t i = first; i < std::min(first + grain, count); ++i, ++finished) task(i);
      }
      if (cost < kLongTask) return;
      unfinished -= finished;
      if (signal_poll.handles_signals()) poll_until_zero(unfinished);
    });
  });
  if (stop) throw Stopped();  // In a nested call, whose tasks may be unfinished.
}

void parallel_for_outer(int64_t count, int64_t cost, const std::function<void(int64_t)>& task) {
  if (count >= thread_count()) return parallel_for(count, cost, task);
  for (int64_t i = 0; i < count; ++i) task(i);
}

}  // namespace pointops
