"""How the effect varies: its tests, its drivers and its best linear projection."""
