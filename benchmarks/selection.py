"""The four searches' SVM accuracy and subset size, with selection inside each of five folds."""

import time

import pandas as pd

from benchmarks import datasets
from benchmarks.method_tables import create_repeated_folds, parse_arguments, report_targets
from tessr_codegen import Nsga3Selector
from tessr_codegen.learn.feature_selection import SEARCHES
from tessr_codegen.learn.feature_selection.subset_scorer import fit_reference_svm
from tessr_codegen.learn.splits import create_folds


def main():
    options = parse_arguments(__doc__, ["airpath", "steel_plates", "scania"], 5)
    scania, _, faults, _ = datasets.load_dataset("scania").split_train_test()
    for name in options.data:
        data, rows = datasets.load_dataset(name), []
        splits = create_repeated_folds(data, options.runs)
        if name == "scania":  # its training file only
            splits = create_folds(len(faults), 5, classes=faults)[: options.runs]
        for seed, (train, test) in enumerate(splits):
            X, y = data.X.iloc[train], data.y.iloc[train]
            subsets = {"all inputs": X.columns}
            for search in SEARCHES:
                is_default = search == "adaptive"
                selector = Nsga3Selector(search=search, trim=is_default, random_state=seed).fit(
                    X, y
                )
                if is_default:
                    subsets["adaptive, trimmed"] = X.columns[selector.support_]
                subsets[search] = X.columns[selector.front_[selector.chosen_]]
            for search, indices in subsets.items():
                svm = fit_reference_svm(X[indices], y, is_classification=True)
                accuracy = 100 * svm.score(data.X.iloc[test][indices], data.y.iloc[test])
                rows.append((search, accuracy, len(indices)))
        table = pd.DataFrame(rows, columns=["search", "accuracy", "inputs"])
        groups = table.groupby("search", sort=False)
        summary = groups.mean().assign(**{"s.e. of accuracy": groups["accuracy"].sem()})
        print(f"\n{name}\n{summary.round(2)}", flush=True)
    start_time = time.process_time()
    Nsga3Selector().fit(scania, faults)
    seconds = time.process_time() - start_time
    report_targets({f"170 features x 9,000 rows in under 30 s ({seconds:.1f} CPU s)": seconds < 30})


if __name__ == "__main__":
    main()
