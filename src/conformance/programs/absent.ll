@absent_variable = extern_weak global i64

declare extern_weak i64 @absent_function()
declare extern_weak i64 @host_add(i64, i64)

define i64 @check() {
  %variable = ptrtoint ptr @absent_variable to i64
  %function = ptrtoint ptr @absent_function to i64
  %nulls = or i64 %variable, %function
  %is_present = icmp ne ptr @host_add, null
  %answer = select i1 %is_present, i64 42, i64 0
  %sum = add i64 %answer, %nulls
  ret i64 %sum
}
