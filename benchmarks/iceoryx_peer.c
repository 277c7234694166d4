// The work of messages_benchmark.cc, with iceoryx 2.0, whose daemon must be
// running. iceoryx_peer.py builds and runs it. It prints the microseconds that
// one operation took, for each of several repetitions.
//
//   iceoryx_peer round_trip | rate | wait_set
#include <iceoryx_binding_c/api.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { kRepetitions = 15, kOperations = 20000, kMessageBytes = 4096 };
// A message with this number ends the other process.
enum { kLast = -1 };

static iox_pub_t out;
static iox_sub_t in;
static iox_ws_t wait_set;  // Null if the process polls.

static void Start(const char* self, const char* peer, bool sleeps) {
  iox_set_loglevel(Iceoryx_LogLevel_Off);
  iox_runtime_init(self);

  static iox_pub_storage_t out_storage;
  iox_pub_options_t publishing;
  iox_pub_options_init(&publishing);
  publishing.subscriberTooSlowPolicy = ConsumerTooSlowPolicy_WAIT_FOR_CONSUMER;
  out = iox_pub_init(&out_storage, "benchmark", self, "data", &publishing);

  static iox_sub_storage_t in_storage;
  iox_sub_options_t subscribing;
  iox_sub_options_init(&subscribing);
  subscribing.queueFullPolicy = QueueFullPolicy_BLOCK_PRODUCER;
  in = iox_sub_init(&in_storage, "benchmark", peer, "data", &subscribing);

  static iox_ws_storage_t wait_set_storage;
  if (sleeps) {
    wait_set = iox_ws_init(&wait_set_storage);
    iox_ws_attach_subscriber_state(wait_set, in, SubscriberState_HAS_DATA, 0,
                                   NULL);
  }
  while (!iox_pub_has_subscribers(out)) usleep(1000);
}

static void Send(int64_t number) {
  void* chunk = NULL;
  if (iox_pub_loan_chunk(out, &chunk, kMessageBytes) !=
      AllocationResult_SUCCESS)
    abort();
  int64_t* words = chunk;
  words[0] = number;
  words[1] = ~number;
  iox_pub_publish_chunk(out, chunk);
}

static int64_t Receive(void) {
  const void* chunk = NULL;
  while (iox_sub_take_chunk(in, &chunk) != ChunkReceiveResult_SUCCESS) {
    iox_notification_info_t notification;
    uint64_t missed = 0;
    if (wait_set != NULL) iox_ws_wait(wait_set, &notification, 1, &missed);
  }
  const int64_t* words = chunk;
  const int64_t number = words[0];
  if (words[1] != ~number) abort();
  iox_sub_release_chunk(in, chunk);
  return number;
}

static double Microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const bool one_way = strcmp(argv[1], "rate") == 0;
  const bool sleeps = strcmp(argv[1], "wait_set") == 0;
  // One way, only the last message of a repetition is answered.
  const int64_t first_answered = one_way ? kOperations : 1;
  if (fork() == 0) {
    Start("far", "near", sleeps);
    for (int64_t number = Receive(); number != kLast; number = Receive()) {
      if (number >= first_answered) Send(number);
    }
    return 0;
  }
  Start("near", "far", sleeps);
  for (int repetition = 0; repetition < kRepetitions; ++repetition) {
    const double start = Microseconds();
    for (int64_t number = 1; number <= kOperations; ++number) {
      Send(number);
      if (number >= first_answered && Receive() != number) abort();
    }
    printf("%f\n", (Microseconds() - start) / kOperations);
  }
  Send(kLast);
  wait(NULL);
  return 0;
}
