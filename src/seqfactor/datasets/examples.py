"""Small public data sets that ship with the package."""

from pathlib import Path

import pandas as pd
import xarray as xr

FILES = Path(__file__).parent / "files"


def load_il2() -> xr.DataArray:
    """Signalling responses of 8 immune cell types to 13 IL-2 ligands, at 4 times and 12 doses.

    Orcutt-Jahns et al. (2021), under the MIT notice that is shipped beside the file.
    """
    table = pd.read_csv(FILES / "il2_response_long.csv", index_col=[0, 1, 2, 3])
    return xr.DataArray.from_series(table["response"])


def load_macro() -> pd.DataFrame:
    """Twelve US macroeconomic series, quarterly from 1959 to 2009.

    Federal Reserve Bank of St. Louis and US Bureau of Labor Statistics; public domain.
    """
    table = pd.read_csv(FILES / "macrodata.csv")
    year = table.pop("year") + (table.pop("quarter") - 1) / 4
    return table.set_index(year.rename("year"))


def load_co2() -> pd.Series:
    """Weekly carbon dioxide at Mauna Loa in ppm, 1958 to 2001, with gaps.

    Keeling and Whorf (2004); public domain.
    """
    table = pd.read_csv(FILES / "co2.csv", index_col=0, parse_dates=True, date_format="%Y%m%d")
    return table["co2"]
