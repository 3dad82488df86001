"""Every process of a job is recorded, with no flag, in a trace of its own."""

import socket
import sys
from contextlib import ExitStack

import pytest

from support import MEMSCOPE, Recording, call, record, sizes, started, torchrun, write


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing(tmp_path, method):
    source = f"""
        import multiprocessing, os
        from kit import make, note

        def child():
            note(child=os.getpid(), parent=os.getppid())
            make(200)

        if __name__ == "__main__":
            make(100)
            process = multiprocessing.get_context("{method}").Process(target=child)
            process.start()
            process.join()
            make(300)
    """
    run = record(tmp_path, source)
    main, child = run.processes
    assert (child["pid"], child["parent_pid"]) == (run.notes["child"], run.notes["parent"])
    assert sizes(run.of(main["pid"]).blocks) == [100, 300]
    assert sizes(run.of(child["pid"]).blocks) == [200]
    for process in (main, child):
        assert process["complete"]
        assert (process["host"], process["role"]) == (socket.gethostname(), "main")


def test_a_forked_child_is_not_blamed_for_what_it_inherited(tmp_path):
    source = """
        from kit import drop, make, scene
        inherited = make(1 << 20), make(1 << 20)

        @scene
        def child():
            make(10)
            drop(inherited[0])
    """
    (pool,) = record(tmp_path, source).scene("child").process["pools"]
    assert (pool["allocs"], pool["peak_live_bytes"], pool["live_bytes_at_end"]) == (1, 10, 10)


def test_forking_while_other_threads_allocate(tmp_path):
    source = """
        import os, threading
        from kit import drop, make

        def churn():
            while not done:
                exec(compile("drop(make(8))", "<churn>", "exec"))  # new code takes the lock

        done = False
        thread = threading.Thread(target=churn)
        thread.start()
        for _ in range(30):
            if os.fork() == 0:
                make(16)
                os._exit(0)
            os.wait()
        done = True
        thread.join()
    """
    run = record(tmp_path, source)
    assert sizes(run.blocks).count(16) == 30
    assert [process["complete"] for process in run.processes] == [True] * 31


def test_a_pool_that_ends_its_workers_leaves_no_gap(tmp_path):
    source = """
        import multiprocessing
        from kit import make

        def work(size):
            make(size)

        if __name__ == "__main__":
            with multiprocessing.Pool(2) as pool:
                pool.map(work, range(1, 9))
    """
    run = record(tmp_path, source)
    assert sorted(sizes(run.blocks)) == list(range(1, 9))
    assert all(process["complete"] for process in run.processes)


def test_children_without_tensors_run_as_before_and_leave_no_file(tmp_path):
    source = """
        import os, subprocess, sys
        from kit import drop, make, note, scene

        block = make(1)
        note(shell=subprocess.check_output("echo a | tr a b", shell=True, text=True))
        note(status=os.system("exit 3") >> 8)
        listing = "import sys; print(sorted({'torch', 'memscope'} & set(sys.modules)))"
        note(modules=subprocess.check_output([sys.executable, "-c", listing], text=True))

        @scene
        def only_frees():
            drop(block)
    """
    run = record(tmp_path, source)
    assert (run.notes["shell"], run.notes["status"], run.notes["modules"]) == ("b\n", 3, "[]\n")
    assert len(list(run.path.glob("*.mstrace"))) == 1


def test_a_shell_script(tmp_path):
    script = write(tmp_path / "run.sh", 'cd / && "$1" "$2" && RANK=5 "$1" "$2"')
    run = record(tmp_path, "import kit; kit.make(1)", ["bash", script, sys.executable])
    assert [(p["rank"], p["complete"]) for p in run.processes] == [(None, True), (5, True)]


def test_exec_ends_one_trace_and_starts_another(tmp_path):
    source = """
        import os, sys, kit
        kit.make(1)
        os.execv(sys.executable, [sys.executable, "-c", "import kit; kit.make(2)"])
    """
    before, after = record(tmp_path, source).processes
    assert before["pid"] == after["pid"]
    assert before["complete"] and after["complete"]
    assert [process["pools"][0]["allocated_bytes"] for process in (before, after)] == [1, 2]


def test_a_python_without_memscope_is_recorded_without_steps(tmp_path):
    source = f"""
        import sys
        sys.path += {sys.path!r}
        import torch
        torch.nn.Linear(10, 10, bias=False)(torch.ones(10))  # @call
    """
    run = record(tmp_path, source, [sys.executable, "-S"])  # -S: no .pth file is read
    assert {400, 40} <= set(sizes(run.at("call")))
    assert run.process["step_source"] is None
    assert "memscope is not installed" in run.result.stderr
    assert "memscope is not installed" in run.text("leaks")


LOADERS = """
import torch
from torch.utils.data import DataLoader

class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return torch.ones(250)  # @row

if __name__ == "__main__":
    for method, workers in ("fork", 2), ("spawn", 1):
        loader = DataLoader(Rows(), 2, num_workers=workers, multiprocessing_context=method)
        list(loader)  # @batch
    kept = iter(DataLoader(Rows(), 8, num_workers=1, persistent_workers=True))
    next(kept)
"""


def test_dataloader_workers(tmp_path):
    run = record(tmp_path, LOADERS, env={"RANK": "3"})
    main, *workers = run.processes
    assert [process["role"] for process in run.processes] == ["main"] + ["worker"] * 4
    assert {(process["rank"], process["complete"]) for process in run.processes} == {(3, True)}
    assert {worker["parent_pid"] for worker in workers} == {main["pid"]}
    assert sizes(run.at("row")) == [1000] * 24
    assert sizes(run.of(main["pid"]).at("batch")).count(2000) == 8


RANKED = "import os, kit; kit.make(100 + int(os.environ['RANK']))"


def test_torchrun_inside_memscope(tmp_path):
    run = record(tmp_path, RANKED, torchrun())
    assert sorted((block["rank"], block["size"]) for block in run.blocks) == [(0, 100), (1, 101)]
    assert [peak["live_bytes"] for peak in run.json("peak", "--rank", 1)["peaks"]] == [101]


@pytest.mark.slow
def test_memscope_inside_torchrun_makes_one_run(tmp_path):
    script = write(tmp_path / "job.py", RANKED)
    result = call([*torchrun("--no-python"), MEMSCOPE, "run", sys.executable, script], cwd=tmp_path)
    (folder,) = tmp_path.glob("memscope-*")
    assert sorted(process["rank"] for process in Recording(folder).processes) == [0, 1]
    assert result.stderr.count("memscope: next:") == 1


@pytest.mark.parametrize("options", [[], ["-o", "memscope-named"]], ids=["default", "named"])
def test_tasks_of_one_slurm_step_join_one_run(tmp_path, options):
    command = [MEMSCOPE, "run", *options, sys.executable, "-c", "import kit; kit.make(1)"]

    def task(number, step="0"):
        return {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": step, "SLURM_PROCID": str(number)}

    with ExitStack() as stack:
        tasks = [stack.enter_context(started(command, task(i), cwd=tmp_path)) for i in range(6)]
        assert [process.wait() for process in tasks] == [0] * 6
    (folder,) = tmp_path.glob("memscope-*")
    call(command, env=task(0, step="1"), cwd=tmp_path, status=2 if options else 0)
    assert len(Recording(folder).processes) == 6
