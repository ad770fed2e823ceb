"""The GLUE benchmark (Wang, Singh, Michael, Hill, Levy and Bowman, ICLR 2019)."""
