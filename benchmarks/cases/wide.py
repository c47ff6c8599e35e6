"""The memory of a very wide network."""

from benchmarks.memory import peak_resident
from benchmarks.report import Report, Row, duration, size
from benchmarks.worker import Worker

COUNT, DIM, STEP, LIMIT = 50_000, 100, 0.1, 1e9


def train(count: int) -> tuple[int, float]:
    import wgf

    problem = wgf.problems.network(wgf.data.SingleIndex(DIM, "relu"), "relu")
    run = wgf.solve(problem, wgf.Particles(count, step=STEP), [0, STEP])
    if not (run.balance.ok and run.risk[1] < run.risk[0]):
        raise RuntimeError(f"The wide network did not follow the flow:\n{run}")
    return peak_resident(), run.seconds


def measure() -> Report:
    with Worker() as compiler:
        compiler.call(train, 1000)
    with Worker() as worker:
        peak, seconds = worker.call(train, COUNT)
    work, share = f"a run of {COUNT:,} neurons, d = {DIM}", f"{peak / LIMIT:.0%} of the limit"
    row = Row(work, "a memory limit", size(peak), size(LIMIT), share, "≤ 1 GB", peak <= LIMIT)
    method = f"""The peak resident size of a fresh process, imports included, that solves a ReLU
        `network` with trained outer weights on the population risk. It takes one `Particles` step
        of {STEP}, keeps two frames and passes the balance. The run took {duration(seconds)}."""
    return Report("A wide network", method, [row])
