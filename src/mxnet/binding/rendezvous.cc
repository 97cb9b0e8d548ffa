#include "mxnet/binding/rendezvous.h"

#include <algorithm>
#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

#include "mxnet/binding/jobs.h"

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

void Fail(const std::vector<Participant>& participants, const dmlc::Error& error) {
  std::vector<mxnet::engine::VarHandle> written;
  for (const Participant& participant : participants)
    written.push_back(participant.state.get_var());
  AnnounceFailure(written, error);
  for (const Participant& participant : participants) participant.finish(&error);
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
  Fail(participants, error);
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

// The engine only reads its list for an error that is already there. So each operation's error is
// added beforehand, under our lock, by an operation that fails on this thread.
void AnnounceFailure(const std::vector<mxnet::engine::VarHandle>& written,
                     const dmlc::Error& error) {
  if (!abi::HasThreadedEngine()) return;
  const std::lock_guard lock(failures_mutex);
  for (const mxnet::engine::VarHandle variable : written) {
    const mxnet::NDArray witness(mxnet::TShape(1, 1), mxnet::Context::CPU(), true);
    const auto fail = [error](const mxnet::RunContext&) { throw error; };
    PushJob("mxop_failure", witness.ctx(), {}, {witness.var()}, fail, mxnet::FnProperty::kAsync);
    // As the operation fails, the engine assigns it a new error. That frees this placeholder, whose
    // deleter puts the listed error in the new one's place.
    abi::EngineError& own = abi::ErrorOfWriter(variable);
    own.reset(static_cast<std::exception_ptr*>(nullptr),
              [&own, listed = abi::ErrorOf(witness.var())](std::exception_ptr*) { own = listed; });
  }
}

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
    return Fail(all, dmlc::Error(failure.what()));
  }
  for (const Participant& each : all) each.finish(nullptr);
}

}  // namespace mxop
