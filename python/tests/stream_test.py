"""Streams, between Python's threads and processes."""

import math
import multiprocessing
import pickle
import select
import threading
import unittest

import numpy as np
import tdict
import torch

from python.tests.support import Case, steps

SPAWN = multiprocessing.get_context("spawn")


def add_up(channel):
    total = 0
    with tdict.Subscriber(channel, timeout=60) as subscriber:
        try:
            while True:
                total += int(subscriber.receive(60)["n"])
        except ConnectionError:
            channel.send(np.int64(total))


class StreamTest(Case):
    def setUp(self):
        super().setUp()
        self.path = self.temp / "s"

    def test_another_process_gets_every_message_through_a_channel(self):
        near, far = tdict.Channel.pair()
        process = SPAWN.Process(target=add_up, args=(far,))
        process.start()
        with tdict.Publisher({"n": np.int32(0)}, slots=4) as publisher:
            publisher.invite(near)
            publisher.await_subscribers(1, 60)
            versions = [publisher.publish({"n": n}, 60) for n in range(1000)]
        self.assertEqual(versions, list(range(1, 1001)))
        self.assertEqual(near.receive(60), 999 * 1000 // 2)
        process.join()

    def test_an_array_keeps_its_slot_and_cannot_be_written(self):
        publisher = self.enterContext(tdict.Publisher(steps(), self.path, slots=2))
        subscriber = tdict.Subscriber(self.path, "latest", example=steps())
        publisher.publish(steps())
        message = subscriber.receive(0)
        self.assert_rows(message, range(6))
        kept = message["step"][2:]
        del message
        self.assertFalse(kept.flags.writeable)
        publisher.publish(steps()[::-1])
        self.assertRaises(TimeoutError, publisher.publish, steps(), 0.01)
        self.assertEqual(kept.tolist(), [2, 3, 4, 5])
        del kept
        self.assertEqual(publisher.publish(steps(), 0), 3)
        self.assert_rows(subscriber.receive(0), range(6))
        self.assertEqual((subscriber.version, subscriber.missed), (3, 1))

    def test_a_slot_is_published_unless_its_block_raises(self):
        example = {"w": torch.zeros(3)}
        publisher = tdict.Publisher(example, self.path, slots=2, framework="torch")
        subscriber = tdict.Subscriber(self.path, framework="torch")
        for _ in range(3):
            with self.assertRaises(ZeroDivisionError), publisher.borrow(0) as slot:
                slot["w"][0] = 1 / 0
        with publisher.borrow(0) as slot:
            slot["w"].fill_(7)
        weights = subscriber.receive(0)["w"]
        self.assertEqual((subscriber.version, weights.tolist()), (1, [7, 7, 7]))
        weights += 1
        self.assertEqual(tdict.Subscriber(self.path, "latest").receive(0)["w"].tolist(), [7] * 3)

    def test_an_event_loop_sees_messages_and_the_end(self):
        publisher = tdict.Publisher({"n": 0}, self.path)
        subscriber = tdict.Subscriber(self.path, "drop_oldest", poll_for=math.inf)
        subscriber.fileno()
        self.assertRaises(TimeoutError, subscriber.receive, 0)
        self.assertEqual(select.select([subscriber], [], [], 0)[0], [])
        publisher.publish({"n": 5})
        self.assertEqual(select.select([subscriber], [], [], 0)[0], [subscriber])
        publisher.close()
        self.assertEqual(subscriber.receive(0)["n"], 5)
        self.assertRaisesRegex(ConnectionError, "closed", subscriber.receive, 0)
        self.assertEqual(list(self.temp.iterdir()), [])

    def test_threads_take_turns(self):
        publisher = tdict.Publisher({"n": 0}, self.path, slots=8)
        subscriber = tdict.Subscriber(self.path)

        def publish():
            for n in range(200):
                publisher.publish({"n": n}, 60)

        threads = [threading.Thread(target=publish) for _ in range(3)]
        for thread in threads:
            thread.start()
        numbers = [int(subscriber.receive(60)["n"]) for _ in range(600)]
        self.assertEqual(sorted(numbers), sorted(list(range(200)) * 3))

    def test_mistakes_are_named(self):
        with self.assertRaisesRegex(TimeoutError, "no publisher.*/s"):
            tdict.Subscriber(self.path, timeout=0)
        publisher = tdict.Publisher(steps(), self.path)
        self.assertRaises(FileExistsError, tdict.Publisher, steps(), self.path)
        with self.assertRaisesRegex(ValueError, r"obs.*float32\[6, 3\].*float32\[5, 3\]"):
            tdict.Subscriber(self.path, example=steps(5))
        self.assertRaisesRegex(ValueError, "delivery", tdict.Subscriber, self.path, "all")
        self.assertRaisesRegex(ValueError, "step", publisher.publish, steps().exclude("step"))
        self.assertRaisesRegex(ValueError, "dense", tdict.Publisher, {"note": "text"})
        self.assertRaises(TypeError, pickle.dumps, publisher)
        publisher.close()
        self.assertRaisesRegex(ValueError, "closed", publisher.publish, steps())


if __name__ == "__main__":
    unittest.main()
