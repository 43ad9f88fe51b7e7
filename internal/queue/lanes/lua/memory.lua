-- Reply: used and most, as readMemory gives them
local used, most = readMemory()
return {'used', used or false, 'most', most or false}
