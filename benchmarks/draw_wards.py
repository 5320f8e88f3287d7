"""Draws transsmap/samples/wards/rows.csv from SUPPORT, and shows why only the first rows of that table are used."""

from pathlib import Path

import polars as pl
from SurvSet.data import SurvLoader

SOUND_ROWS = 4301
LARGEST_GROUP = 400
GROUPS = {
    "ARF/MOSF w/Sepsis": "sepsis",
    "CHF": "heart_failure",
    "Colon Cancer": "colon_cancer",
    "Coma": "coma",
    "COPD": "copd",
    "Lung Cancer": "lung_cancer",
    "MOSF w/Malig": "malignancy",
    "Cirrhosis": "cirrhosis",
}


def whole(name: str) -> pl.Expr:
    return pl.col(name).round().cast(pl.Int64)


def main() -> None:
    table = pl.from_pandas(SurvLoader().load_dataset(ds_name="support2")["df"]).cast({pl.Categorical: pl.String})
    for name, part in {"first rows": table[:SOUND_ROWS], "later rows": table[SOUND_ROWS:]}.items():
        bilirubin = part.group_by(pl.col("fac_dzgroup") == "Cirrhosis").agg(pl.median("num_bili")).sort("fac_dzgroup")
        print("{}: median bilirubin is {:.1f} without cirrhosis, {:.1f} with".format(name, *bilirubin["num_bili"]))
    rows = table[:SOUND_ROWS].select(
        site=pl.col("fac_dzgroup").replace_strict(GROUPS),
        days="time",
        died="event",
        died_60=((pl.col("event") == 1) & (pl.col("time") <= 60)).cast(pl.Int8),
        age=pl.col("num_age").floor().clip(upper_bound=90).cast(pl.Int64),
        sex="fac_sex",
        cancer="fac_ca",
        conditions="num_num_co",
        adl=whole("num_adls"),
        hospital_day="num_hday",
        coma_score=whole("num_scoma"),
        mean_bp=whole("num_meanbp"),
        heart_rate=whole("num_hrt"),
        albumin=pl.col("num_alb").round(1),
        bilirubin=pl.col("num_bili").round(1),
        creatinine=pl.col("num_crea").round(1),
        pao2_fio2=whole("num_pafi"),
    )
    assert rows.filter(pl.col("died") == 0, pl.col("days") < 60).is_empty()
    shuffled = rows.sample(fraction=1, shuffle=True, seed=0)
    sample = pl.concat(shuffled.filter(site=site).head(LARGEST_GROUP) for site in GROUPS.values())
    sample.write_csv(Path(__file__).parents[1] / "transsmap/samples/wards/rows.csv")


if __name__ == "__main__":
    main()
