-- Reads the workers and their declarations at one moment.
--
-- KEYS  those of report.lua
--
-- Reply: {the fields and values of workers, those of texts}
return {redis.call('HGETALL', KEYS[1]), redis.call('HGETALL', KEYS[2])}
