"""Reading tables from files, with missing values identified exactly."""
