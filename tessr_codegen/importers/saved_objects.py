"""Loading of serialized Python objects: skops files, and pickles with `--trust-pickle`."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tessr_codegen.errors import TessrError
from tessr_codegen.files import read_file
from tessr_codegen.modeling.import_options import ImportOptions


def load_object(path: Path, options: ImportOptions) -> object:
    content = read_file(path)
    is_trusted = bool(options.consume_option("trust_pickle"))
    if path.suffix.lower() != ".skops" and not is_trusted:
        raise TessrError(
            f"{path} is a pickle, which runs code when opened; "
            "add --trust-pickle if you trust its author, or save the model with skops"
        )
    with _report_load_errors(path):
        if path.suffix.lower() == ".skops":
            from tessr_codegen.importers import skops_files

            model = skops_files.load_model(path, content, is_trusted)
        else:
            import joblib

            model = joblib.load(io.BytesIO(content))
    if isinstance(model, str | Path):
        raise TessrError(f"{path} contains a string or path, not a model")
    return model


@contextmanager
def _report_load_errors(path: Path) -> Iterator[None]:
    from sklearn.exceptions import InconsistentVersionWarning

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", InconsistentVersionWarning)
            yield
    except TessrError:
        raise
    except InconsistentVersionWarning as warning:
        raise TessrError(
            f"{path} was saved by scikit-learn {warning.original_sklearn_version}, whose models "
            f"version {warning.current_sklearn_version} may misread; fit and save it again"
        ) from warning
    except Exception as error:  # a damaged file can fail in any way
        raise TessrError(f"cannot open {path}: {type(error).__name__}: {error}") from error
