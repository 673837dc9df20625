"""The ADALM-Pluto, through pyadi-iio."""
