#include "mxnet/meeting.h"

#include <algorithm>
#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

namespace mxop {
namespace {

struct Meeting {
  std::string key;
  std::vector<Participant> participants;
  std::condition_variable closed;
  bool is_closed = false;
};

// Never freed, since the engine's threads outlive static objects.
std::mutex& meetings_mutex = *new std::mutex;
std::mutex& failures_mutex = *new std::mutex;
auto& open_meetings = *new std::list<std::shared_ptr<Meeting>>;

std::vector<Participant> Close(const std::shared_ptr<Meeting>& meeting) {
  open_meetings.remove(meeting);
  meeting->is_closed = true;
  meeting->closed.notify_all();
  return std::move(meeting->participants);
}

// The engine adds each error to a list that has no lock, so two at once corrupt the heap. A waiting
// thread hands over its error after it has left our code, where only time can keep them apart.
void FailInTurn(const std::vector<Participant>& participants, const dmlc::Error& error) {
  constexpr std::chrono::milliseconds kPause(20);
  const std::lock_guard lock(failures_mutex);
  std::this_thread::sleep_for(kPause);
  for (const Participant& participant : participants) {
    participant.finish(&error);
    std::this_thread::sleep_for(kPause);
  }
}

void Watch(const std::shared_ptr<Meeting>& meeting, size_t count) {
  std::unique_lock lock(meetings_mutex);
  if (meeting->closed.wait_for(lock, std::chrono::seconds(kPatienceSeconds),
                               [&] { return meeting->is_closed; }))
    return;
  const std::vector<Participant> participants = Close(meeting);
  lock.unlock();
  const dmlc::Error error(
      participants.front().attrs->op->name + ": ndev is " + std::to_string(count) + ", but after " +
      std::to_string(kPatienceSeconds) + " seconds the number of contexts that had reached " +
      meeting->key + " was " + std::to_string(participants.size()) +
      ". Run the pass on each context before you wait for any result, or lower ndev (num_devices "
      "in Gluon)");
  FailInTurn(participants, error);
}

// Returns everybody once they are complete. A replica that runs twice goes to two meetings.
std::vector<Participant> Join(const std::string& key, size_t count, Participant participant) {
  const std::lock_guard lock(meetings_mutex);
  const auto is_me = [&](const Participant& other) { return other.replica == participant.replica; };
  auto found = std::find_if(open_meetings.begin(), open_meetings.end(), [&](const auto& meeting) {
    return meeting->key == key &&
           std::none_of(meeting->participants.begin(), meeting->participants.end(), is_me);
  });
  if (found == open_meetings.end()) {
    const auto meeting = std::make_shared<Meeting>();
    meeting->key = key;
    std::thread(Watch, meeting, count).detach();
    found = open_meetings.insert(found, meeting);
  }
  const std::shared_ptr<Meeting> meeting = *found;
  meeting->participants.push_back(std::move(participant));
  return meeting->participants.size() >= count ? Close(meeting) : std::vector<Participant>();
}

}  // namespace

void Meet(const std::string& key, size_t count, Participant participant,
          const std::function<void(const std::vector<Participant>&)>& work) {
  std::vector<Participant> all = Join(key, count, std::move(participant));
  if (all.empty()) return;
  std::stable_sort(all.begin(), all.end(), [](const Participant& a, const Participant& b) {
    return a.context.run_ctx.ctx.dev_id < b.context.run_ctx.ctx.dev_id;
  });
  try {
    work(all);
  } catch (const std::exception& failure) {
    return FailInTurn(all, dmlc::Error(failure.what()));
  }
  for (const Participant& each : all) each.finish(nullptr);
}

}  // namespace mxop
