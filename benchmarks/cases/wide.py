"""The memory of a very wide network."""

from benchmarks.memory import peak_resident
from benchmarks.report import Report, duration, size
from benchmarks.worker import Worker

COUNT, DIM, STEP = 50_000, 100, 0.1


def train(count: int) -> tuple[int, float]:
    import wgf

    problem = wgf.problems.network(wgf.data.SingleIndex(DIM, "relu"), "relu")
    run = wgf.solve(problem, wgf.Particles(count, step=STEP), [0, STEP], accuracy=False)
    if not (run.balance.ok and run.risk[1] < run.risk[0]):
        raise RuntimeError(f"The wide network did not follow the flow:\n{run}")
    return peak_resident(), run.seconds


def measure() -> Report:
    with Worker() as compiler:
        compiler.call(train, 1000)
    with Worker() as worker:
        peak, seconds = worker.call(train, COUNT)
    method = f"""A ReLU `network` of {COUNT:,} neurons at d = {DIM}, with trained outer weights on
        the population risk, takes one `Particles` step of {STEP}, keeps two frames and passes the
        balance. That takes {duration(seconds)}. The peak resident size of the process, imports
        included, is {size(peak)}."""
    return Report("A wide network", method)
