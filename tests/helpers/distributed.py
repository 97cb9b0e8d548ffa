"""A dist_sync job on the loopback: a scheduler, a server and two workers, all started here."""

import gc
import multiprocessing.connection
import os
import socket
import subprocess
import sys

import mxnet as mx
import numpy as np

import mxop

from support import QUICK_IMPORT

SETTINGS = {"lr": 0.125, "momentum": 0.5, "wd": 0.25}


def work(on_kvstore, folder):
    store = mx.kv.create("dist_sync")
    weight = mx.gluon.Parameter("weight", shape=50)
    weight.initialize(init="ones")
    optimizer = mx.optimizer.SGD(
        SETTINGS["momentum"], learning_rate=SETTINGS["lr"], wd=SETTINGS["wd"]
    )
    trainer = mx.gluon.Trainer([weight], optimizer, None, store, update_on_kvstore=on_kvstore)
    # Left to the first step, stock's broadcast of the weights races with that step's gradients.
    trainer._init_kvstore()
    trainer._init_params()
    before = mxop.status()["ran"].get("Trainer.step", 0)
    for _ in range(3):
        with mx.autograd.record():
            loss = weight.data() ** 2 * mx.nd.linspace(0, store.rank + 1, 50)
        loss.backward()
        trainer.step(1)
    steps = mxop.status()["ran"].get("Trainer.step", 0) - before
    np.savez(f"{folder}/{on_kvstore} {store.rank}", weight=weight.data().asnumpy(), steps=steps)


def play(role, on_kvstore, folder):
    os.environ["DMLC_ROLE"] = role
    if role == "worker":
        work(on_kvstore, folder)
        gc.collect()  # freeing the store is what ends the job
    elif role == "server" and on_kvstore:  # as users start it: the import never returns
        subprocess.run([sys.executable, "-c", QUICK_IMPORT], check=True)
    else:
        mx.kvstore.KVStoreServer(mx.kv.create("dist")).run()


def run_job(on_kvstore, folder):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    os.environ.update(DMLC_PS_ROOT_URI="127.0.0.1", DMLC_NODE_HOST="127.0.0.1")
    os.environ.update(DMLC_PS_ROOT_PORT=str(port), DMLC_NUM_SERVER="1", DMLC_NUM_WORKER="2")
    # Forked, which saves importing MXNet again.
    processes = [
        multiprocessing.get_context("fork").Process(target=play, args=(role, on_kvstore, folder))
        for role in ("scheduler", "server", "worker", "worker")
    ]
    for process in processes:
        process.start()
    running = {process.sentinel: process for process in processes}
    while running:
        ended = running.pop(multiprocessing.connection.wait(running)[0])
        ended.join()
        if ended.exitcode:
            os._exit(1)  # the others would wait for it for ever, and exit() for them
