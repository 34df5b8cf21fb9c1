"""Write a simulated file with the columns that notebook 9 reads, so that CI can run its code."""

import sys

import numpy as np
import pandas as pd

N_ROWS = 600

rng = np.random.default_rng(0)
group = rng.choice(3, N_ROWS, p=[0.5, 0.3, 0.2])
heavy, distressed = group == 1, group == 2
health = ["Excellent", "Vgood", "Good", "Fair", "Poor"]
table = pd.DataFrame(
    {
        "HealthGen": np.take(health, rng.binomial(4, 0.2 + 0.3 * group)),
        "Depressed": np.take(["None", "Several", "Most"], rng.binomial(2, 0.1 + 0.7 * distressed)),
        "DaysPhysHlthBad": rng.poisson(5 + 10 * distressed),
        "DaysMentHlthBad": rng.poisson(7 + 12 * distressed),
        "SleepHrsNight": rng.poisson(7 - distressed),
        "BMI": rng.normal(25 + 12 * heavy, 3),
        "Pulse": rng.normal(70 + 10 * heavy, 8),
        "DirectChol": rng.normal(1.5 - 0.5 * heavy, 0.2),
        "Education": rng.choice(["High School", "College Grad"], N_ROWS),
    }
)
table.mask(rng.random(table.shape) < 0.05).assign(
    Age=rng.integers(20, 81, N_ROWS),
    Gender=rng.choice(["female", "male"], N_ROWS),
    Diabetes=np.where(rng.random(N_ROWS) < 0.15 + 0.2 * heavy, "Yes", "No"),
    WTINT2YR=rng.uniform(1e4, 5e4, N_ROWS),
).to_csv(sys.argv[1], index_label="ID")
