-- Does what repeat.c does with work.lua, but without ever leaving the interpreter's first call.
local work = assert(loadfile((debug.getinfo(1).source:gsub("^@(.*)long", "%1work"))))
local best = math.huge
for round = 1, 60 do
  local start = os.clock()
  work()
  if round > 40 then best = math.min(best, os.clock() - start) end
end
io.stderr:write("warm ", best, "\n")
