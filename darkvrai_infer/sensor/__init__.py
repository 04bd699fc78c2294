"""Sensor properties: the noise model, defects, stripes, borders and the color filter."""
