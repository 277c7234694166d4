"""Channels, pickling, threads and Ctrl-C."""

import multiprocessing
import operator
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import unittest

import numpy as np
import tdict

from python.tests.support import Case, steps

FORK, SPAWN = map(multiprocessing.get_context, ["fork", "spawn"])


def work(shared, view, buffer, channel):
    shared["step"][0] = view["step"][0]
    buffer.append(view[0])
    channel.send(channel.receive(60)[::-1])


def endless():
    """More than any test has time to save."""
    leaf = tdict.Dict({"x": np.zeros((16, 1 << 20), np.uint8)})
    return tdict.Dict({str(i): leaf for i in range(20_000)})


class ProcessesTest(Case):
    def test_python_and_cpp_can_each_listen_and_share_a_dict_and_a_buffer(self):
        path = self.temp / "socket"
        for role in ["listen", "connect"]:
            listener = tdict.Listener(path) if role == "connect" else None
            with subprocess.Popen(["python/tests/peer", role, path]) as peer:
                channel = listener.accept(60) if listener else self.connect_when_ready(path)
                rows = tdict.Dict({"x": [5, 5]}, 2).share()
                buffer = tdict.ReplayBuffer(4, rows[0])
                channel.send(rows)
                channel.send(buffer.handle())
                self.assertEqual(channel.receive(60)["x"].tolist(), [5] * 4)
                self.assertEqual((rows["x"].tolist(), len(buffer)), ([7, 7], 2))
                self.assertRaises(ConnectionError, channel.receive, 60)
            self.assertEqual(peer.returncode, 0)

    def connect_when_ready(self, path):
        for _ in range(6000):
            try:
                return tdict.Channel.connect(path)
            except (FileNotFoundError, ConnectionError):
                time.sleep(0.01)
        raise AssertionError("nobody listens")

    def test_a_channel_carries_any_entry_and_times_out(self):
        near, far = tdict.Channel.pair()
        self.assertRaises(TimeoutError, far.receive, 0)
        for message in ["done", np.arange(3), {"x": 1}]:
            near.send(message)
        self.assertEqual(
            (far.receive(), far.receive().tolist(), far.receive()["x"]), ("done", [0, 1, 2], 1)
        )
        near.close()
        self.assertRaisesRegex(ValueError, "closed", near.send, "late")
        self.assertRaises(TypeError, pickle.dumps, far)

    def test_multiprocessing_passes_dicts_buffers_and_channels_by_reference(self):
        shared = steps().share()
        buffer = tdict.ReplayBuffer(4, shared[0])
        near, far = tdict.Channel.pair()
        process = SPAWN.Process(target=work, args=(shared, shared[3:], buffer, far))
        process.start()
        near.send(steps(2))
        self.assert_rows(near.receive(60), [1, 0])
        process.join()
        self.assertEqual(shared["step"][0], 3)
        self.assert_rows(buffer[0], 3)

    def test_a_queue_passes_by_reference_and_pickle_by_value(self):
        tdict.save(steps(), self.temp / "data")
        queue = FORK.SimpleQueue()
        for data in [steps().share(), tdict.open(self.temp / "data", "r+")]:
            queue.put(data)
            queue.get()["step"][0] = 9
            pickle.loads(pickle.dumps(data))["step"][1] = 9
            self.assertEqual(data["step"][:2].tolist(), [9, 1])

    def test_dataloader_workers_open_the_same_files(self):
        import torch  # Spawned processes import this module, and most need no torch.

        paths = [self.temp / "a.h5", self.temp / "b.mmap"]
        tdict.save(steps(20_000)[:10_000], paths[0])
        tdict.save(steps(20_000)[10_000:], paths[1])
        for data, context in [(tdict.open(paths), SPAWN), (tdict.open(paths[0]), FORK)]:
            self.assertLess(len(multiprocessing.reduction.ForkingPickler.dumps(data)), 2000)
            loader = torch.utils.data.DataLoader(
                data,
                None,
                sampler=[[9_999, 2]],
                num_workers=1,
                multiprocessing_context=context,
                collate_fn=operator.methodcaller("clone"),
            )
            self.assert_rows(next(iter(loader)), [9_999, 2])

    def assert_interrupted(self, call):
        timer = threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT])
        previous = signal.signal(signal.SIGINT, signal.default_int_handler)
        self.addCleanup(signal.signal, signal.SIGINT, previous)
        self.addCleanup(timer.cancel)
        with self.assertRaises(KeyboardInterrupt):
            timer.start()
            call()
        timer.join()

    def test_ctrl_c_stops_every_wait(self):
        near, _far = tdict.Channel.pair()

        def flood():
            while True:
                near.send("unread")

        self.assert_interrupted(near.receive)
        self.assert_interrupted(flood)
        self.assert_interrupted(tdict.Listener(self.temp / "socket").accept)
        self.assert_interrupted(tdict.ReplayBuffer(1, {"x": 0}).cursor().wait)

    def test_ctrl_c_stops_a_save_and_leaves_the_old_data(self):
        for name in ["a.tdz", "a.h5"]:
            path = self.temp / name
            tdict.save(steps(), path)
            self.assert_interrupted(
                lambda p=path: tdict.save(endless(), p, overwrite=True, compress=True)
            )
            self.assert_rows(tdict.open(path), range(6))
        self.assertEqual(sorted(os.listdir(self.temp)), ["a.h5", "a.tdz"])

    def test_ctrl_c_stops_the_wait_for_another_save(self):
        path = self.temp / "a.tdz"
        other = FORK.Process(target=tdict.save, args=(endless(), path), kwargs={"compress": True})
        other.start()
        self.addCleanup(other.kill)
        while not (self.temp / ".a.tdz.tdict-save/new").exists():
            time.sleep(0.01)
        self.assert_interrupted(lambda: tdict.save(steps(), path))

    def test_only_a_long_call_lets_other_threads_run(self):
        self.addCleanup(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(1000)
        data, rows, turns, stop = steps(1 << 20), np.arange(256), [], threading.Event()

        def take_turns():
            while not stop.wait(1e-4):
                turns.append(1)

        thread = threading.Thread(target=take_turns)
        thread.start()
        buffer = tdict.ReplayBuffer(8, data[0])
        row = data[0].to_dict()
        turns.clear()
        for _ in range(2000):
            data[rows].to_dict()
            buffer.append(row)
            buffer.sample(8)
        during_small_calls = len(turns)
        for _ in range(1000):
            if data.clone() and turns:
                break
        during_large_calls = len(turns)
        stop.set()
        thread.join()
        self.assertEqual(during_small_calls, 0)
        self.assertGreater(during_large_calls, 0)

    def test_changing_a_dict_while_threads_read_it_is_safe(self):
        log = tdict.create_h5(self.temp / "log.h5")
        log.append(steps(20_000))
        for data in [steps(20_000), tdict.lazy_concat([steps(20_000)]), log]:
            data["tag"] = ["a"] * 20_000
            found = []

            def read(data=data, found=found):
                for _ in range(5):
                    found.append(data[np.arange(20_000)])
                    found.append(
                        next(
                            iter(
                                tdict.Loader(
                                    data.select("obs", "step", "next", "tag"), 20_000, shuffle=False
                                )
                            )
                        )
                    )

            thread = threading.Thread(target=read)
            thread.start()
            while thread.is_alive():
                data["extra"] = np.zeros(20_000)
                del data["extra"]
                data[5] = {"tag": "b"}
                time.sleep(0.001)
            self.assertEqual(len(found), 10)
            for batch in found:
                self.assert_rows(batch, range(20_000))

    def test_python_exits_cleanly_while_threads_wait_and_prefetch(self):
        code = """if True:
            import threading, time, numpy, tdict
            near, far = tdict.Channel.pair()
            threading.Thread(target=near.receive, daemon=True).start()
            batches = iter(tdict.Loader({"x": numpy.zeros((100, 100))}, 10))
            next(batches)
            class Slow:
                def __del__(self, sleep=time.sleep): sleep(0.2)
            slow = Slow()
        """
        result = subprocess.run([sys.executable, "-BsPc", code], capture_output=True, check=False)
        self.assertEqual((result.returncode, result.stderr), (0, b""))


if __name__ == "__main__":
    unittest.main()
