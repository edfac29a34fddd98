from aicext.families.truncated import Truncated as Truncated
