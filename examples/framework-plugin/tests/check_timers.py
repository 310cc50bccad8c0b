"""Runs the installed ops, eagerly and in a graph."""

import time
import unittest
from typing import Any

import tensorflow as tf  # type: ignore[import-not-found, import-untyped, unused-ignore]
import tf_timers


class Timers(unittest.TestCase):
    def test_a_timer_measures_the_time_between_its_ops(self) -> None:
        before = time.monotonic()
        x = tf_timers.start(tf.constant([1, 2]), "eager")
        time.sleep(0.05)
        y, seconds = tf_timers.stop(x, "eager")
        self.assertEqual(y.numpy().tolist(), [1, 2])
        self.assertTrue(0.05 <= float(seconds) <= time.monotonic() - before)

    def test_the_ops_run_in_a_graph(self) -> None:
        def squared(x: Any) -> Any:
            return tf_timers.stop(tf.square(tf_timers.start(x, "graph")), "graph")

        y, seconds = tf.function(squared, autograph=False)(tf.constant([2.0, 3.0]))
        self.assertEqual(y.numpy().tolist(), [4, 9])
        self.assertGreater(float(seconds), 0)

    def test_a_timer_must_be_started(self) -> None:
        with self.assertRaisesRegex(tf.errors.FailedPreconditionError, "idle is not running"):
            tf_timers.stop(tf.constant(1), "idle")


if __name__ == "__main__":
    print("GPUs:", tf_timers.gpu_count())
    unittest.main()
