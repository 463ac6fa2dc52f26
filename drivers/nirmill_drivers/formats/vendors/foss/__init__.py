"""Files of FOSS WinISI and ISIscan. Both hold log(1/R) or log(1/T) against nm."""
