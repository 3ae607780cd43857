"""Measure the latency of `predict` for one row. Run: python -m benchmarks.serving"""

import timeit

import kblend
from tests.pools import make_dataset

BLENDS = {
    "stack": (kblend.stack, {}),
    "climb --space rank": (kblend.climb, {"space": "rank"}),
    "auto": (kblend.auto, {}),
}


def measure_milliseconds_per_row(blend, predictions, row_count=200):
    rows = [{name: values[index] for name, values in predictions.items()} for index in range(row_count)]
    return 1000 * min(timeit.repeat(lambda: list(map(blend.predict, rows)), number=1, repeat=5)) / row_count


def main():
    print("| ms per row | models |", " | ".join(BLENDS), "|")
    for task in ("binary", "regression", "multiclass"):
        for model_count in (5, 25):
            data = make_dataset(task, row_count=5000, model_count=model_count)
            cells = []
            for command, options in BLENDS.values():
                if options.get("space") == "rank" and task != "binary":
                    cells.append("-")
                    continue
                blend = command(data.load_pool(), folds=0, **options)
                cells.append(f"{measure_milliseconds_per_row(blend, data.sub):.2f}")
            print(f"| {task} | {model_count} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
