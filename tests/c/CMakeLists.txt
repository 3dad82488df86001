# The engine is compiled again here, so that what gets installed, and above all the recorder that
# is preloaded into other programs, never carries a sanitizer.
set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(memscope_checked STATIC
  ${engine_sources} ${support_sources} ${PROJECT_SOURCE_DIR}/src/recorder/stacks/lines.c
  ${PROJECT_SOURCE_DIR}/src/recorder/operators/traits.c)
set_source_files_properties(${PROJECT_SOURCE_DIR}/src/base/installed.c PROPERTIES
  COMPILE_DEFINITIONS MS_PYTHON_FOLDER="${python_folder}")
target_include_directories(memscope_checked PUBLIC .)
target_link_libraries(memscope_checked PUBLIC m ${CMAKE_DL_LIBS})
target_compile_options(memscope_checked PUBLIC ${sanitizers} -fno-omit-frame-pointer)
target_link_options(memscope_checked PUBLIC ${sanitizers} -Wl,--wrap=stat) # see support/scratch.c

target_compile_definitions(memscope_checked INTERFACE
  FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")

if(MEMSCOPE_FUZZ)
  # Clang's check of pointers also rejects NULL + 0, the end of an empty vector, which is harmless
  # and which the next C standard defines. GCC's, in the tests, allows it.
  target_compile_options(memscope_checked PUBLIC -fsanitize=fuzzer-no-link -fno-sanitize=pointer-overflow)
  set_source_files_properties(support/properties.c PROPERTIES COMPILE_DEFINITIONS IS_FUZZING)
  add_executable(write_seeds fuzz/write_seeds.c)
  target_link_libraries(write_seeds PRIVATE memscope_checked)
  foreach(property arguments config csv database profile snapshot
                   baseline checkpoint elf extras lines path records roster searches secrets settings size text trace vary watch)
    add_executable(fuzz_${property} fuzz/target.c)
    target_compile_definitions(fuzz_${property} PRIVATE PROPERTY=check_${property})
    target_link_options(fuzz_${property} PRIVATE -fsanitize=fuzzer)
    target_link_libraries(fuzz_${property} PRIVATE memscope_checked)
  endforeach()
endif()

if(MEMSCOPE_CHECKS)
  add_custom_target(c_tests) # all that ctest runs
  file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS test_*.c)
  foreach(source ${test_sources})
    cmake_path(GET source STEM name)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE memscope_checked cmocka)
    add_dependencies(c_tests ${name})
    add_test(NAME ${name} COMMAND ${name})
    set_tests_properties(${name} PROPERTIES TIMEOUT 600)
  endforeach()

  # The analysis that CONTRIBUTING.md adds: one file, and one row in a copy of the table.
  set(kinds_source ${PROJECT_SOURCE_DIR}/src/report/findings/kinds.c)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kinds_source})
  file(READ ${kinds_source} kinds)
  string(REPLACE "ROW(waste," "ROW(largest, \"the largest tensor\") ROW(waste," kinds "${kinds}")
  file(CONFIGURE OUTPUT kinds.c CONTENT "${kinds}" @ONLY)
  target_sources(test_findings PRIVATE
    ${CMAKE_CURRENT_BINARY_DIR}/kinds.c ${PROJECT_SOURCE_DIR}/examples/analysis/largest.c)
endif()

# The recorder under TSan, in a job long enough for parts, folds and threads that come and go.
if(MEMSCOPE_CHECKS)
  add_library(recorder_tsan SHARED ${recorder_sources}
    ${PROJECT_SOURCE_DIR}/src/base/crc32c.c ${PROJECT_SOURCE_DIR}/src/base/system.c)
  set_target_properties(recorder_tsan PROPERTIES OUTPUT_NAME memscope_recorder)
  target_compile_options(recorder_tsan PUBLIC -fsanitize=thread -O1 -Wno-tsan -Wno-unknown-warning-option)
  target_compile_definitions(recorder_tsan PRIVATE clone=__clone) # TSan takes clone() for fork()
  target_link_options(recorder_tsan PUBLIC -fsanitize=thread -Wl,--no-as-needed)
  target_link_options(recorder_tsan PRIVATE -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/races.map)
  add_executable(races races.c)
  target_link_libraries(races PRIVATE recorder_tsan pthread ${CMAKE_DL_LIBS})
  add_dependencies(c_tests races)
  add_test(NAME races COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/races.sh $<TARGET_FILE:races>)
  set_tests_properties(races PROPERTIES TIMEOUT 600)
endif()
