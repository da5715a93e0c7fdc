"""Why a wait is long or can never end, and the reports that say so."""
