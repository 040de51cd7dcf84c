/* The file named by STANDIN_SCENARIO, as the stand-in libraries read it: one "SCOPE KEY VALUE" a line,
   where SCOPE is a GPU's index, or -1 for the host. tests/support/gpus.py writes it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define HOST (-1)

static struct { int scope; char key[48], value[128]; } rows[1024];
static int row_count;

__attribute__((constructor)) static void read_scenario(void) {
  FILE *file = fopen(getenv("STANDIN_SCENARIO") ? getenv("STANDIN_SCENARIO") : "", "r");
  if (!file) return;
  while (fscanf(file, "%d %47s %127[^\n]", &rows[row_count].scope, rows[row_count].key, rows[row_count].value) == 3)
    row_count++;
  fclose(file);
}

static const char *text(int scope, const char *key) {
  for (int i = 0; i < row_count; i++)
    if (rows[i].scope == scope && !strcmp(rows[i].key, key)) return rows[i].value;
  return NULL;
}

static long long number(int scope, const char *key) { return text(scope, key) ? atoll(text(scope, key)) : 0; }

static const char *mig_uuid(int gpu, int instance) {
  char key[32];
  snprintf(key, sizeof key, "mig%d", instance);
  return text(gpu, key);
}
