#include "mxnet/binding/rendezvous.h"

#include <algorithm>
#include <cmath>
#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

#include "mxnet/binding/jobs.h"
#include "mxnet/settings.h"

namespace mxop {
namespace {

struct Rendezvous {
  std::string key;
  std::vector<Peer> peers;
  std::condition_variable closed;
  bool is_closed = false;
};

// Never freed, since the engine's threads outlive static objects.
std::mutex& rendezvous_mutex = *new std::mutex;
std::mutex& failures_mutex = *new std::mutex;
auto& open_rendezvous = *new std::list<std::shared_ptr<Rendezvous>>;

std::vector<Peer> Close(const std::shared_ptr<Rendezvous>& rendezvous) {
  open_rendezvous.remove(rendezvous);
  rendezvous->is_closed = true;
  rendezvous->closed.notify_all();
  return std::move(rendezvous->peers);
}

void Fail(const std::vector<Peer>& peers, const dmlc::Error& error) {
  std::vector<mxnet::engine::VarHandle> written;
  for (const Peer& peer : peers) written.push_back(peer.state.get_var());
  AnnounceFailure(written, error);
  for (const Peer& peer : peers) peer.finish(&error);
}

void Watch(const std::shared_ptr<Rendezvous>& rendezvous, size_t count) {
  std::unique_lock lock(rendezvous_mutex);
  if (rendezvous->closed.wait_for(lock, std::chrono::seconds(SyncTimeout()),
                                  [&] { return rendezvous->is_closed; }))
    return;
  const std::vector<Peer> peers = Close(rendezvous);
  lock.unlock();
  const dmlc::Error error(
      peers.front().attrs->op->name + ": ndev is " + std::to_string(count) + ", but after " +
      std::to_string(SyncTimeout()) + " seconds the number of contexts that had reached " +
      rendezvous->key + " was " + std::to_string(peers.size()) +
      ". Run the pass on each context before you wait for any result, or lower ndev (num_devices "
      "in Gluon)");
  Fail(peers, error);
}

// Returns everybody once they are complete. A replica that runs twice goes to two rendezvous.
std::vector<Peer> Join(const std::string& key, size_t count, Peer peer) {
  const std::lock_guard lock(rendezvous_mutex);
  const auto is_me = [&](const Peer& other) { return other.replica == peer.replica; };
  auto found =
      std::find_if(open_rendezvous.begin(), open_rendezvous.end(), [&](const auto& rendezvous) {
        return rendezvous->key == key &&
               std::none_of(rendezvous->peers.begin(), rendezvous->peers.end(), is_me);
      });
  if (found == open_rendezvous.end()) {
    const auto rendezvous = std::make_shared<Rendezvous>();
    rendezvous->key = key;
    std::thread(Watch, rendezvous, count).detach();
    found = open_rendezvous.insert(found, rendezvous);
  }
  const std::shared_ptr<Rendezvous> rendezvous = *found;
  rendezvous->peers.push_back(std::move(peer));
  return rendezvous->peers.size() >= count ? Close(rendezvous) : std::vector<Peer>();
}

int ReadTimeoutSetting() {
  constexpr int kDefaultSeconds = 20;
  const std::string word = SettingWord("MXOP_SYNC_TIMEOUT");
  if (word.empty()) return kDefaultSeconds;
  char* end = nullptr;
  const double seconds = std::strtod(word.c_str(), &end);
  if (!*end && seconds > 0) return std::ceil(std::min(seconds, 1e9));
  throw std::runtime_error(std::string("MXOP_SYNC_TIMEOUT is '") +
                           std::getenv("MXOP_SYNC_TIMEOUT") +
                           "'; valid values: a number of seconds above zero");
}

}  // namespace

int SyncTimeout() {
  static const int seconds = ReadTimeoutSetting();
  return seconds;
}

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

void Arrive(const std::string& key, size_t count, Peer peer,
            const std::function<void(const std::vector<Peer>&)>& work) {
  std::vector<Peer> all = Join(key, count, std::move(peer));
  if (all.empty()) return;
  std::stable_sort(all.begin(), all.end(), [](const Peer& a, const Peer& b) {
    return a.context.run_ctx.ctx.dev_id < b.context.run_ctx.ctx.dev_id;
  });
  try {
    work(all);
  } catch (const std::exception& failure) {
    return Fail(all, dmlc::Error(failure.what()));
  }
  for (const Peer& each : all) each.finish(nullptr);
}

}  // namespace mxop
