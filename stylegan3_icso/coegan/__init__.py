"""COEGAN: coevolution of small generators and discriminators (Costa et al. 2019, 2021)."""
