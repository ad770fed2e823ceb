"""One Client and one Server, shared by threads and inherited by a fork.

Each runs in a process of its own, where a deadlock or an abort cannot take the test run with it.
"""

import sys

import pytest
from support import python

SETUP = """
import faulthandler, os, sys
import numpy as np
from concurrent.futures import ThreadPoolExecutor
from fheformer import Client, Server

faulthandler.dump_traceback_later(300, exit=True)
client = Client.from_pretrained(sys.argv[1], threads=2, allow_insecure=True)
server = Server.from_pretrained(sys.argv[1], client.generate_keys(), threads=2)

def answer(text):
    return client.decrypt(server.evaluate(client.encrypt(text), progress=False)).logits
"""
THREADS = """
texts = ["good", "bad", "dull"] * 3
expected = [answer(text) for text in texts[:3]] * 3
with ThreadPoolExecutor(3) as pool:
    np.testing.assert_allclose(list(pool.map(answer, texts)), expected, atol=1e-3)
"""
FORK = """
expected = answer("good")
faulthandler.cancel_dump_traceback_later()
if os.fork() == 0:
    same = np.allclose(answer("good"), expected, atol=1e-3)
    del client, server
    os._exit(0 if same else 1)
assert os.wait()[1] == 0
"""


def test_threads_can_share_both_sides(toy_folder):
    done = python("-c", SETUP + THREADS, toy_folder)
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="system libraries elsewhere forbid it")
def test_a_forked_child_can_use_and_free_both_sides(toy_folder):
    done = python("-c", SETUP + FORK, toy_folder)
    assert done.returncode == 0, done.stderr
