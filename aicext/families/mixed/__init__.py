"""Models with normal random effects."""

from aicext.families.mixed import mixed_lm as mixed_lm
