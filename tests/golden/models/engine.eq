inputs: fuel, boost, speed
axis speeds = [600, 900, 1400, 2000, 2400], unit="rpm"
axis fuels = linspace(0, 100, 3), unit="mg"
curve friction(speeds) = [9, 11, 15, 24, 41], unit="Nm"
map indicated(speeds, fuels) = [
    [0, 40, 80],
    [0, 55, 110],
    [5, 70, 150],
    [5, 75, 160],
    [0, 50, 120],
], unit="Nm"
torque = indicated(speed, fuel)*boost/200 - friction(speed)
