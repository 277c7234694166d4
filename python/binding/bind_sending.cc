#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "nanobind/nanobind.h"
#include "nanobind/stl/filesystem.h"
#include "nanobind/stl/optional.h"
#include "nanobind/stl/string.h"
#include "nanobind/stl/vector.h"
#include "tdict/memmap/handler.h"
#include "tdict/parallel/channel.h"
#include "tdict/persistent/h5_wire.h"
#include "tdict/python/binding/bindings.h"
#include "tdict/python/binding/closable.h"
#include "tdict/python/binding/entries.h"
#include "tdict/python/binding/errors.h"
#include "tdict/python/binding/threads.h"
#include "tdict/python/binding/values.h"
#include "tdict/serialization/wire.h"

namespace tdict::python {
namespace {

using nb::handle;
using Path = std::filesystem::path;

ChannelOptions OptionsOf(bool allow_other_users, bool sole_receiver) {
  return {.codecs = {H5WireCodec()},
          .allow_other_users = allow_other_users,
          .sole_receiver = sole_receiver};
}

void Send(const Closable<Channel>& end, handle data,
          std::optional<double> seconds) {
  const Entry entry = Snapshot(ToEntry(data, {}, Hold::kCall));
  end.Await(
      seconds,
      [&](const Channel& channel, absl::Duration slice) {
        return channel.Send(entry, slice);
      },
      Released::WorkFor(entry));
}

void BindChannels(nb::module_& module) {
  using End = Closable<Channel>;
  nb::class_<End>(module, "Channel")
      .def_static("pair",
                  [] {
                    auto [first, second] = Unwrap(
                        Channel::Pair(OptionsOf(false, false)), Subject::kPeer);
                    return nb::make_tuple(End(std::move(first)),
                                          End(std::move(second)));
                  })
      .def_static(
          "adopt",
          [](int fd) {
            return End(Unwrap(Channel::Adopt(fd, OptionsOf(false, false)),
                              Subject::kPeer));
          })
      .def_static(
          "connect",
          [](const Path& path, bool allow_other_users, bool sole_receiver) {
            return End(
                Unwrap(Waiting([&] {
                         return Channel::Connect(
                             path, OptionsOf(allow_other_users, sole_receiver));
                       }),
                       Subject::kPeer));
          })
      .def("send", Send, nb::arg().none(), nb::arg().none())
      .def(
          "receive",
          [](const End& end, std::optional<double> seconds, bool torch) {
            return FromEntry(
                end.Await(seconds,
                          [](const Channel& channel, absl::Duration slice) {
                            return channel.Receive(slice);
                          }),
                torch);
          },
          nb::arg().none(), nb::arg())
      .def("fileno", &End::Descriptor)
      .def("close", &End::Close);

  using Server = Closable<Listener>;
  nb::class_<Server>(module, "Listener")
      .def_static(
          "listen",
          [](const Path& path, bool allow_other_users, bool sole_receiver) {
            return Server(
                Unwrap(Listener::Listen(
                           path, OptionsOf(allow_other_users, sole_receiver)),
                       Subject::kFile));
          })
      .def(
          "accept",
          [](const Server& server, std::optional<double> seconds) {
            return End(server.Await(
                seconds, [](const Listener& listener, absl::Duration slice) {
                  return listener.Accept(slice);
                }));
          },
          nb::arg().none())
      .def("fileno", &Server::Descriptor)
      .def("close", &Server::Close);
}

}  // namespace

void BindSending(nb::module_& module) {
  BindChannels(module);
  module.def("to_bytes", [](handle data) {
    const Entry entry = Snapshot(ToEntry(data, {}, Hold::kCall));
    const std::string bytes =
        Unwrap(WithoutGil([&] { return Serialize(entry); }));
    return nb::bytes(bytes.data(), bytes.size());
  });
  // `pass` is called with each descriptor, which is closed afterwards.
  module.def("to_message", [](const TensorDict& dict, handle pass) {
    const WireMessage message =
        Unwrap(Run(dict, /*is_long=*/true, [](const TensorDict& own) {
          return SerializeByReference(own, {H5WireCodec()});
        }));
    nb::list descriptors;
    for (const Handler& handler : message.handlers)
      descriptors.append(pass(handler.fd()));
    return nb::make_tuple(nb::bytes(message.bytes.data(), message.bytes.size()),
                          descriptors);
  });
  // Takes over the descriptors. Whoever can send a pickle can already run code
  // here, so nothing is forbidden.
  module.def("from_message", [](const nb::bytes& bytes,
                                const std::vector<int>& descriptors) {
    WireMessage message{.bytes = std::string(bytes.c_str(), bytes.size())};
    for (const int fd : descriptors)
      message.handlers.push_back(Unwrap(Handler::Adopt(fd), Subject::kFile));
    return FromEntry(Unwrap(WithoutGil([&] {
                              return Deserialize(message,
                                                 {.allow_paths = true,
                                                  .allow_unsealed = true,
                                                  .codecs = {H5WireCodec()}});
                            }),
                            Subject::kFile),
                     false);
  });
}

}  // namespace tdict::python
