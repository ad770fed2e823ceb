"""One Client and one Server, shared by threads and inherited by a fork.

Each runs in a process of its own, where a deadlock or an abort cannot take the test run with it.
"""

import sys
from pathlib import Path

import pytest
from support import python

SETUP = """
import faulthandler, os, signal, sys, threading, time
import numpy as np
from concurrent.futures import ThreadPoolExecutor
from fheformer import Client, FHEFormerError, Server

faulthandler.dump_traceback_later(300, exit=True)
client = Client.from_pretrained(sys.argv[1], threads=2, allow_insecure=True)
server = Server.from_pretrained(sys.argv[1], client.generate_keys(), threads=2)

def fork():
    if (child := os.fork()) == 0:
        signal.alarm(60)  # one that hangs must not outlive the test
    return child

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
if fork() == 0:
    same = np.allclose(answer("good"), expected, atol=1e-3)
    del client, server
    os._exit(0 if same else 1)
assert os.wait()[1] == 0
"""
# The child is in the middle of its parent's evaluation, whose locks its own thread holds.
FORK_IN_A_CALLBACK = """
expected, request, children = answer("good"), client.encrypt("good"), []

def report(share):
    if share > 0.3 and not children:
        children.append(fork())
        if children == [0]:
            assert np.allclose(answer("good"), expected, atol=5e-3)

try:
    response = server.evaluate(request, progress=report, resume=sys.argv[2])
except FHEFormerError as error:
    os._exit(0 if children == [0] and "call evaluate in the child" in str(error) else 1)
assert os.wait()[1] == 0
assert np.allclose(client.decrypt(response).logits, expected, atol=5e-3)
"""
# Each server is new, so that some forks find its tables half built.
FORK_BESIDE_THREADS = """
expected, request, keys = answer("good"), client.encrypt("good"), client.generate_keys()
for delay in (0.002, 0.01, 0.03, 0.08):
    server = Server.from_pretrained(sys.argv[1], keys, threads=2)
    with ThreadPoolExecutor(2) as pool:
        work = [pool.submit(server.evaluate, request), pool.submit(client.generate_keys)]
        time.sleep(delay)
        if fork() == 0:
            os._exit(not np.allclose(answer("good"), expected, atol=5e-3))
        assert np.allclose(client.decrypt(work[0].result()).logits, expected, atol=5e-3)
        work[1].result()
    assert os.wait()[1] == 0
"""
FORK_WITH_LOCKS_HELD = """
from tqdm import tqdm
from fheformer import commands
from fheformer.runtime.key_folder import KeyFolder

def hold():
    with KeyFolder(sys.argv[2]).locked():
        with tqdm.get_lock():
            held.set()
            time.sleep(0.2)
        forked.wait()

held, forked = threading.Event(), threading.Event()
threading.Thread(target=hold).start()
held.wait()
if fork() == 0:
    commands.keygen(sys.argv[1], sys.argv[2], allow_insecure=True)
    os._exit(0)
forked.set()
assert os.wait()[1] == 0
"""
FORK_IN_A_SIGNAL_HANDLER = """
expected, children = answer("good"), []

def fork_once(_, frame):
    # Elsewhere a file may be open, whose position the two processes would share.
    if frame.f_code.co_name in ("generate_keys", "advance") and not children:
        signal.setitimer(signal.ITIMER_REAL, 0)
        children.append(None)
        children[0] = fork()

signal.signal(signal.SIGALRM, fork_once)
signal.setitimer(signal.ITIMER_REAL, 0.05, 0.01)
try:
    while not children:
        client.generate_keys(progress=False)
except RuntimeError as error:
    assert children == [0] and "forked child" in str(error)
if children == [0]:
    os._exit(not np.allclose(answer("good"), expected, atol=5e-3))
assert os.wait()[1] == 0
"""
forks = pytest.mark.skipif(sys.platform != "linux", reason="system libraries elsewhere forbid it")


def test_threads_can_share_both_sides(toy_folder):
    done = python("-c", SETUP + THREADS, toy_folder)
    assert done.returncode == 0, done.stderr


@forks
def test_a_forked_child_can_use_and_free_both_sides(toy_folder):
    done = python("-c", SETUP + FORK, toy_folder)
    assert done.returncode == 0, done.stderr


@forks
@pytest.mark.parametrize(
    ("model", "script"),
    [
        pytest.param("bootstraps", FORK_IN_A_CALLBACK, id="callback"),
        pytest.param("lut", FORK_BESIDE_THREADS, id="threads"),
        pytest.param("bootstraps", FORK_WITH_LOCKS_HELD, id="locks"),
        pytest.param("bootstraps", FORK_IN_A_SIGNAL_HANDLER, id="signal"),
    ],
)
def test_a_child_forked_during_the_work_can_work(model, script, tmp_path):
    folder = Path(__file__).with_name("stored_release") / model
    done = python("-c", SETUP + script, folder, tmp_path / "folder")
    assert done.returncode == 0, done.stderr
