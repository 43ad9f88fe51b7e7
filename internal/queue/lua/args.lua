-- Every script on a queue starts with this file, and then has the others of sharedLua in ../script.go.
--
-- args has the script's arguments by name; see Args in ../args.go. Each is text, a list of tables, or nil
-- if it is false or absent. A reply with several parts is a record, {name, value, name, value...}.
local args = {}
do
  local ARGV, record = ARGV, args
  for i = 1, #ARGV, 2 do
    local name, value = ARGV[i], ARGV[i + 1]
    if name == '+' then
      local list = args[value] or {}
      record = {}
      args[value], list[#list + 1] = list, record
    else
      record[name] = value
    end
  end
end

